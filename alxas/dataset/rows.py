"""A result as a row of the store, with the checksum that tells whether it is as it was written."""

import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from alxas.dataset.labels import Failure, Label, Result, Theory
from alxas.structures.sites import Site

THEORIES = "theories (theory TEXT PRIMARY KEY, recipe TEXT NOT NULL, engine TEXT NOT NULL)"
RESULTS = """results (
    site TEXT NOT NULL, theory TEXT NOT NULL REFERENCES theories, absorber TEXT NOT NULL, name TEXT NOT NULL,
    runs INTEGER NOT NULL, seconds REAL NOT NULL, reason TEXT, lasting INTEGER NOT NULL,
    structure BLOB NOT NULL, energy BLOB, mu BLOB, curves BLOB, checksum INTEGER NOT NULL, UNIQUE (site, theory)
)"""
_DOUBLES = np.dtype("<f8")


class Damage(sqlite3.DatabaseError):
    """What SQLite read without complaint is not what was written."""


class Row(NamedTuple):
    """The table's columns, but for the checksum."""

    site: str
    theory: str
    absorber: str
    name: str
    runs: int
    seconds: float
    reason: str | None  # None for a label
    lasting: int
    structure: bytes  # JSON
    energy: bytes | None
    mu: bytes | None
    curves: bytes | None

    @classmethod
    def of(cls, result: Result, runs: int) -> Row:
        site = result.site
        about = site.key, result.theory.id, site.absorber, site.name, int(runs), float(result.seconds)
        structure = orjson.dumps(site.to_json())
        if isinstance(result, Failure):
            return cls(*about, result.reason, int(result.lasting), structure, None, None, None)
        return cls(*about, None, 1, structure, _packed(result.energy), _packed(result.mu), result.packed_curves)

    @classmethod
    def checked(cls, columns: Sequence[Any]) -> Row:
        try:
            row = cls(*columns[:-1])
            if row.checksum() == columns[-1]:
                return row
        except TypeError:  # after damage, any column may be of any type
            pass
        raise Damage

    def result(self, theory: Theory) -> Result:
        site = Site.from_json(orjson.loads(self.structure))
        if self.reason is not None:
            return Failure(site, theory, self.reason, bool(self.lasting), self.runs, self.seconds)
        return Label(site, theory, _unpacked(self.energy), _unpacked(self.mu), self.curves, self.runs, self.seconds)

    def checksum(self) -> int:
        """CRC-32 of the plain columns as a JSON list, and then of the four blobs."""
        checksum = zlib.crc32(orjson.dumps(self[:8]))
        for blob in self[8:]:
            checksum = zlib.crc32(blob or b"", checksum)
        return checksum


def _packed(values: Any) -> bytes:
    return np.asarray(values, _DOUBLES).tobytes()


def _unpacked(blob: bytes | None) -> np.ndarray:
    return np.frombuffer(blob or b"", _DOUBLES).astype(float)


_INTO = f"INTO results (rowid, {', '.join(Row._fields)}, checksum) VALUES (?, {'?, ' * len(Row._fields)}?)"


def insert(connection: sqlite3.Connection, row: Row) -> bool:
    """Appends the row, unless its site and theory have one. Returns whether it did."""
    query = f"INSERT {_INTO} ON CONFLICT (site, theory) DO NOTHING"
    return bool(connection.execute(query, (None, *row, row.checksum())).rowcount)


def overwrite(connection: sqlite3.Connection, rowid: int, row: Row) -> None:
    connection.execute(f"REPLACE {_INTO}", (rowid, *row, row.checksum()))


def insert_theories(connection: sqlite3.Connection, theories: Iterable[Theory]) -> None:
    rows = [(theory.id, theory.recipe, theory.engine) for theory in theories]
    connection.executemany("INSERT OR IGNORE INTO theories VALUES (?, ?, ?)", rows)


def read_theories(connection: sqlite3.Connection, table: str = "theories") -> dict[str, Theory]:
    """By id. That is a digest of the text, so a theory whose text has changed is missed by the rows that name it."""
    theories = [Theory(*text) for text in connection.execute(f"SELECT recipe, engine FROM {table}")]
    return {theory.id: theory for theory in theories}
