"""The dataset: one SQLite file of labels and failures, keyed by geometry, site and theory."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from alxas.dataset import rows, version_1
from alxas.dataset.labels import Failure, Label, Result, Theory
from alxas.dataset.rows import Damage, Row
from alxas.errors import AlxasError
from alxas.files import SHIPPED
from alxas.structures.sites import Site

FORMAT_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"XANE")
_SCHEMA = f"""
    PRAGMA page_size = 16384;  -- a label spills over smaller ones, and with larger ones a commit rewrites more index
    BEGIN IMMEDIATE;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE IF NOT EXISTS {rows.THEORIES};
    CREATE TABLE IF NOT EXISTS {rows.RESULTS};
    COMMIT;
"""
_ROWS_AT_ONCE = 500
_FAULTS_OF_THE_DISK = {
    sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_READONLY,
}  # fmt: skip


class Store:
    """Opening it checks all that it holds. A version-1 file is read as it is, and migrated when first added to.

    Safe to share between threads. The rollback journal is used because WAL fails on network file systems.
    """

    def __init__(self, path: str | Path, *, read_only: bool = False) -> None:
        self.path = Path(path)
        self._lock = threading.RLock()
        self._theories: dict[str, Theory] = {}
        if read_only and not self.path.is_file():
            raise AlxasError(f"{path}: no such dataset.")
        if not read_only:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._guarded():
            # Even a reader opens for writing where it may: after a kill, it has to roll the journal back.
            self._connection = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
        try:
            with self._guarded():
                if not read_only and not self._pragma("page_count"):
                    self._connection.executescript(_SCHEMA)
                self._verify()
                self._connection.execute(f"PRAGMA query_only = {int(read_only)}")
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._connection.close()

    def add(self, results: Iterable[Result], *, imported: bool = False) -> int:
        """Commits the results and returns how many new labels they hold. A label is never overwritten; a failure is."""
        added = 0
        theories: set[Theory] = set()
        with self._guarded(), self._connection as connection:
            for result in results:
                if not connection.in_transaction:
                    connection.execute("BEGIN IMMEDIATE")
                    self._upgrade()
                theories.add(result.theory)
                row = Row.of(result, runs=0 if imported else result.runs)
                is_written = rows.insert(connection, row) or self._replace_failure(row)
                added += is_written and isinstance(result, Label)
            rows.insert_theories(connection, theories)
        return added

    def find(self, site: Site, theory: Theory) -> Result | None:
        return next(self._results("site = ? AND theory = ?", site.key, theory.id), None)

    def labels(self, absorber: str | None = None) -> Iterator[Label]:
        """The labels in the order of their arrival."""
        found = self._results("reason IS NULL AND absorber = coalesce(?, absorber)", absorber)
        return (result for result in found if isinstance(result, Label))

    def failures(self) -> list[Failure]:
        return [result for result in self._results("reason IS NOT NULL") if isinstance(result, Failure)]

    def runs(self) -> int:
        """How many calculations were made for this dataset."""
        return int(self._query("SELECT total(runs) FROM results")[0][0])

    def contents(self) -> list[dict[str, Any]]:
        """Counts for each theory and absorber."""
        columns = {
            "theory": "theory", "recipe": "recipe", "engine": "engine", "absorber": "absorber",
            "labels": "count(*) - count(reason)", "with_phase_shifts": "count(curves)",
            "failures": "count(reason)", "molecules": "count(DISTINCT name)", "runs": "sum(runs)",
            "seconds": "sum(seconds)",
        }  # fmt: skip
        # LIMIT keeps the subquery apart, so that the curves themselves are not sorted along with the rows.
        slim = "SELECT theory, absorber, name, reason, runs, seconds, length(curves) AS curves FROM results LIMIT -1"
        query = f"SELECT {', '.join(columns.values())} FROM ({slim}) JOIN theories USING (theory) GROUP BY 1, 4"
        return [dict(zip(columns, row, strict=True)) for row in self._query(query)]

    def _verify(self) -> None:
        """SQLite's own check finds a row that is lost, since the index lists each. The rest find one that changed."""
        if self._pragma("application_id") != _APPLICATION_ID:
            raise AlxasError(f"{self.path} is damaged, or is not an alxas dataset. It was left untouched.")
        if (version := self._pragma("user_version")) > FORMAT_VERSION:
            raise AlxasError(f"{self.path} has dataset format {version}, from a newer alxas. Upgrade alxas to open it.")
        if version < 1 or self._pragma("integrity_check(1)") != "ok":
            raise Damage
        if version == 1:
            with self._connection:
                version_1.shadow(self._connection, by_todays_input=self.path.parent == SHIPPED)
            return
        for _, row in self._rows("TRUE"):
            self._theory(row.theory)

    def _upgrade(self) -> None:
        """Within the caller's transaction, so that a kill or a full disk leaves the file as it was."""
        version_1.drop_shadow(self._connection)
        if self._pragma("user_version") == 1:
            version_1.migrate(self._connection)
            self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _replace_failure(self, row: Row) -> bool:
        """Whether there was a failure for the row to replace. Its cost stays on the books."""
        for rowid, failure in self._rows("site = ? AND theory = ? AND reason IS NOT NULL", row.site, row.theory):
            row = row._replace(runs=failure.runs + row.runs, seconds=failure.seconds + row.seconds)
            rows.overwrite(self._connection, rowid, row)
            return True
        return False

    def _results(self, condition: str, *values: object) -> Iterator[Result]:
        return (row.result(self._theory(row.theory)) for _, row in self._rows(condition, *values))

    def _rows(self, condition: str, *values: object) -> Iterator[tuple[int, Row]]:
        """Each row with its rowid. Reads page by page, so that a slow reader holds no lock against a live run."""
        query = f"SELECT rowid, * FROM results WHERE rowid > ? AND {condition} ORDER BY rowid LIMIT {_ROWS_AT_ONCE}"
        last = 0
        while page := self._query(query, last, *values):
            with self._guarded():
                checked = [(rowid, Row.checked(columns)) for rowid, *columns in page]
            yield from checked
            last = checked[-1][0]

    def _theory(self, theory_id: str) -> Theory:
        if theory_id not in self._theories:
            with self._guarded():
                self._theories = rows.read_theories(self._connection)
                if theory_id not in self._theories:
                    raise Damage
        return self._theories[theory_id]

    def _pragma(self, name: str) -> Any:
        return self._query(f"PRAGMA {name}")[0][0]

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._guarded():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.ProgrammingError:
            raise AlxasError(f"{self.path} was closed when its `with` block ended. Open it again.") from None
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite's messages quote the damaged bytes
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if primary_code not in _FAULTS_OF_THE_DISK:
                if primary_code == sqlite3.SQLITE_NOTADB and self.path.suffix != ".sqlite":
                    raise AlxasError(
                        f"{self.path} is no dataset. Give a store, as `alxas label` makes, or labelled extended XYZ."
                    ) from None
                raise AlxasError(
                    f"{self.path} is damaged or is no dataset. It was left untouched; restore it from a copy."
                ) from None
            cure = "Check the free space and permissions, then run the command again; what it held is intact."
            raise AlxasError(f"{self.path} cannot be used: {error}. {cure}") from None
