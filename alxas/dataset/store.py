"""The dataset: one SQLite file of labels and failures, keyed by geometry, site and theory."""

import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson

from alxas.dataset.labels import Failure, Label, Result, Theory
from alxas.errors import AlxasError
from alxas.structures.sites import Site

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"XANE")
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE IF NOT EXISTS theories (theory TEXT PRIMARY KEY, recipe TEXT NOT NULL, engine TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS results (
        site TEXT NOT NULL, theory TEXT NOT NULL REFERENCES theories, absorber TEXT NOT NULL, name TEXT NOT NULL,
        runs INTEGER NOT NULL, seconds REAL NOT NULL, reason TEXT, lasting INTEGER NOT NULL, content BLOB NOT NULL,
        curves BLOB, UNIQUE (site, theory)
    );
    COMMIT;
"""
_INSERT = """
    INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (site, theory) DO UPDATE SET
        runs = runs + excluded.runs, seconds = seconds + excluded.seconds, reason = excluded.reason,
        lasting = excluded.lasting, content = excluded.content, curves = excluded.curves
    WHERE reason IS NOT NULL
"""
_SELECT = """
    SELECT results.rowid, recipe, engine, runs, seconds, reason, lasting, content, curves
    FROM results CROSS JOIN theories USING (theory) WHERE results.rowid > ? AND {} ORDER BY 1 LIMIT 500
"""


class Store:
    """Safe to share between threads. The rollback journal is used because WAL fails on network file systems."""

    def __init__(self, path: str | Path, *, read_only: bool = False) -> None:
        self.path = Path(path)
        self._lock = threading.RLock()
        if read_only and not self.path.is_file():
            raise AlxasError(f"{path}: no such dataset.")
        if not read_only:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._guarded():
            # Even a reader opens for writing where it may: after a kill, it has to roll the journal back.
            self._connection = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
            if not read_only and not self._query("PRAGMA page_count")[0][0]:
                self._connection.executescript(_SCHEMA)
            self._connection.execute(f"PRAGMA query_only = {int(read_only)}")
        if self._query("PRAGMA application_id")[0][0] != _APPLICATION_ID:
            raise AlxasError(f"{path} is not an alxas dataset. It was left untouched.")
        if (version := self._query("PRAGMA user_version")[0][0]) > FORMAT_VERSION:
            raise AlxasError(f"{path} has dataset format {version}, from a newer alxas. Upgrade alxas to open it.")
        if not read_only and self._query("PRAGMA quick_check(1)") != [("ok",)]:
            raise AlxasError(f"{path} is damaged. It was left untouched; restore it from a copy.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._connection.close()

    def add(self, results: Iterable[Result], *, imported: bool = False) -> int:
        """Commits the results and returns how many new labels they hold. A label is never overwritten; a failure is."""
        with self._guarded(), self._connection as connection:
            added, theories = 0, set()
            for result in results:
                theories.add(result.theory)
                row = _row(replace(result, runs=0) if imported else result)
                added += connection.execute(_INSERT, row).rowcount * isinstance(result, Label)
            rows = [(theory.id, theory.recipe, theory.engine) for theory in theories]
            connection.executemany("INSERT OR IGNORE INTO theories VALUES (?, ?, ?)", rows)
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
            "labels": "count(*) - count(reason)", "with_phase_shifts": "count(length(curves))",
            "failures": "count(reason)", "molecules": "count(DISTINCT name)", "runs": "sum(runs)",
            "seconds": "sum(seconds)",
        }  # fmt: skip
        query = f"SELECT {', '.join(columns.values())} FROM results JOIN theories USING (theory) GROUP BY 1, 4"
        return [dict(zip(columns, row, strict=True)) for row in self._query(query)]

    def _results(self, condition: str, *values: object) -> Iterator[Result]:
        """Reads page by page, so that a slow reader holds no lock against a live run."""
        last = 0
        while rows := self._query(_SELECT.format(condition), last, *values):
            with self._guarded():
                results = [_result(*row[1:]) for row in rows]
            yield from results
            last = rows[-1][0]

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
        except sqlite3.OperationalError as error:
            cure = "Check the free space and permissions, then run the command again; what it held is intact."
            raise AlxasError(f"{self.path} cannot be used: {error}. {cure}") from None
        except (sqlite3.DatabaseError, zlib.error) as error:
            raise AlxasError(f"{self.path} is damaged or is no dataset ({error}). It was left untouched.") from None


def _row(result: Result) -> tuple[object, ...]:
    site = result.site
    content: dict[str, Any] = site.to_json()
    reason, lasting, curves = None, True, None
    if isinstance(result, Label):
        content |= {"energy": result.energy.tolist(), "mu": result.mu.tolist()}
        curves = result.packed_curves
    else:
        reason, lasting = result.reason, result.lasting
    packed = zlib.compress(orjson.dumps(content))
    return (
        site.key,
        result.theory.id,
        site.absorber,
        site.name,
        result.runs,
        result.seconds,
        reason,
        lasting,
        packed,
        curves,
    )


def _result(
    recipe: str, engine: str, runs: int, seconds: float, reason: str | None, lasting: int, packed: bytes, curves: bytes
) -> Result:
    content = orjson.loads(zlib.decompress(packed))
    site = Site.from_json(content)
    theory = Theory(recipe, engine)
    if reason is not None:
        return Failure(site, theory, reason, bool(lasting), runs, seconds)
    return Label(site, theory, np.array(content["energy"]), np.array(content["mu"]), curves, runs, seconds)
