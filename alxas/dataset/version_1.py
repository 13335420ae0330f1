"""A store of version 1, which kept a site and its spectrum in one zlib stream of JSON, and had no checksum of its own.

It is read through a shadow: temporary tables in today's form, which SQLite finds before the file's of the same names.
"""

import math
import sqlite3
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson

from alxas.dataset import rows
from alxas.dataset.labels import Failure, Label, Result, Theory
from alxas.dataset.rows import Damage, Row
from alxas.structures.sites import Site

_TABLES = {"theories": rows.THEORIES, "results": rows.RESULTS}


def shadow(connection: sqlite3.Connection, by_todays_input: bool = False) -> None:
    """Checks every result and copies it. The file itself is only read.

    `by_todays_input` says that FEFF's input for all its sites is known to be the same today.
    """
    for definition in _TABLES.values():
        connection.execute(f"CREATE TEMP TABLE {definition}")
    results = _copied(connection)
    if not by_todays_input:
        from alxas.dataset.earlier_rule import outdated_theories  # which takes long to import

        for old, new in outdated_theories(results).items():
            _rename(connection, old, new)
    deque(results, maxlen=0)  # copies what has not been looked at


def drop_shadow(connection: sqlite3.Connection) -> None:
    for table in _TABLES:
        connection.execute(f"DROP TABLE IF EXISTS temp.{table}")


def migrate(connection: sqlite3.Connection) -> None:
    """Puts a fresh shadow in the place of the file's tables."""
    shadow(connection)
    for table, definition in _TABLES.items():
        connection.execute(f"DROP TABLE main.{table}")
        connection.execute(f"CREATE TABLE main.{definition}")
        connection.execute(f"INSERT INTO main.{table} SELECT * FROM temp.{table} ORDER BY rowid")
    drop_shadow(connection)


def _copied(connection: sqlite3.Connection) -> Iterator[Result]:
    theories = rows.read_theories(connection, "main.theories")
    for columns in connection.execute("SELECT * FROM main.results ORDER BY rowid"):
        try:
            result = _checked(columns, theories)
        except ValueError, TypeError, LookupError, AttributeError, zlib.error:  # any column may be of any type
            raise Damage from None
        rows.insert(connection, Row.of(result, result.runs))
        yield result
    rows.insert_theories(connection, theories.values())


def _checked(columns: Sequence[Any], theories: dict[str, Theory]) -> Result:
    """zlib's checksums guard the two streams, and the plain columns must agree with what those hold."""
    key, theory_id, absorber, name, runs, seconds, reason, lasting, stream, curves = columns
    content = orjson.loads(zlib.decompress(stream))
    if curves:
        zlib.decompress(curves)
    site = Site.from_json(content)
    is_as_written = (
        (key, absorber) == (site.key, site.absorber)
        and (name == site.name or name.isprintable())  # a label that replaced a failure kept the failure's name
        and (reason is None if "mu" in content else isinstance(reason, str))
        and isinstance(runs, int)
        and runs >= 0
        and 0 <= seconds < math.inf
        and lasting in (0, 1)
    )
    if not is_as_written:
        raise Damage
    theory = theories[theory_id]
    if reason is not None:
        return Failure(site, theory, reason, bool(lasting), runs, seconds)
    return Label(site, theory, np.array(content["energy"]), np.array(content["mu"]), curves, runs, seconds)


def _rename(connection: sqlite3.Connection, old: Theory, new: Theory) -> None:
    rows.insert_theories(connection, [new])
    for (rowid,) in connection.execute("SELECT rowid FROM results WHERE theory = ?", [old.id]).fetchall():
        row = Row.checked(connection.execute("SELECT * FROM results WHERE rowid = ?", [rowid]).fetchone())
        rows.overwrite(connection, rowid, row._replace(theory=new.id))
