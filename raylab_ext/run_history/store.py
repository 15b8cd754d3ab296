"""The SQLite file of the history. Every call blocks, and opens the file anew.

Several servers may use the file at once, perhaps over NFS. It therefore has SQLite's rollback
journal, because a write-ahead log needs memory that all its users share.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..records.errors import RayLabError

FORMAT_VERSION = 1
MAX_BYTES = 256 * 2**20
_LOCK_TIMEOUT = 2
_SCHEMA = (
    """CREATE TABLE runs (
        id TEXT PRIMARY KEY,
        location BLOB NOT NULL,
        cell_id TEXT NOT NULL,
        started_at REAL NOT NULL,
        saved_at REAL NOT NULL,
        owner TEXT,
        size INTEGER NOT NULL
    )""",
    "CREATE INDEX runs_by_location ON runs (location, started_at)",
    "CREATE INDEX runs_by_start ON runs (started_at)",
    # The large values have their own table, so that a search of the runs reads few pages.
    """CREATE TABLE contents (
        id TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        record BLOB NOT NULL,
        details BLOB
    )""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_COLUMNS = "id, location, cell_id, started_at, saved_at, owner, record"


class Row(NamedTuple):
    id: str
    location: str
    """The absolute path of the notebook or script."""
    cell_id: str
    started_at: float
    saved_at: float
    owner: str | None
    """The process that is still saving the run, or None once it has ended."""
    record: str


class Query(NamedTuple):
    location: str | None = None
    cell_id: str | None = None
    latest_only: bool = False
    """Whether to list only the latest run of each cell."""
    offset: int = 0
    limit: int = 100
    id: str | None = None


class Store:
    """Its methods raise `RayLabError`. A file that it can't trust is never written to."""

    def __init__(self, path: Path, max_bytes: int = MAX_BYTES) -> None:
        self.path = path
        self._max_bytes = max_bytes
        self._checked_inode: int | None = None
        self._damage: tuple[tuple[int, int], RayLabError] | None = None

    def save(self, row: Row, details: str | None) -> None:
        """Add or update a run. It keeps its location, and its details if none are given."""
        record = zlib.compress(row.record.encode())
        packed = None if details is None else zlib.compress(details.encode())
        with self._transaction(creates=True) as db:
            db.execute(
                "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT (id) DO UPDATE"
                " SET saved_at = excluded.saved_at, owner = excluded.owner",
                (row.id, os.fsencode(row.location), *row[2:6]),
            )
            db.execute(
                "INSERT INTO contents VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE"
                " SET record = excluded.record, details = coalesce(excluded.details, details)",
                (row.id, record, packed),
            )
            db.execute(
                "UPDATE runs SET size = (SELECT length(record) + coalesce(length(details), 0)"
                " FROM contents WHERE id = :id) WHERE id = :id",
                {"id": row.id},
            )

    def list(self, query: Query, saved_since: float) -> Sequence[Row]:
        """Returns runs, the newest first."""
        conditions, values = ["saved_at >= :since"], {**query._asdict(), "since": saved_since}
        if query.location is not None:
            conditions.append("location = :location")
            values["location"] = os.fsencode(query.location)
        if query.cell_id is not None:
            conditions.append("cell_id = :cell_id")
        if query.id is not None:
            conditions.append("id = :id")
        # With `max`, SQLite takes the other columns from the row that has the maximum.
        start, grouping = "started_at", ""
        if query.latest_only:
            start, grouping = "max(started_at)", "GROUP BY location, cell_id"
        with self._transaction(writes=False) as db:
            found = db.execute(
                f"SELECT {_COLUMNS} FROM (SELECT id, {start} AS start FROM runs"
                f" WHERE {' AND '.join(conditions)} {grouping}"
                " ORDER BY start DESC LIMIT :limit OFFSET :offset)"
                " JOIN runs USING (id) JOIN contents USING (id) ORDER BY start DESC",
                values,
            )
            return [_row(*columns) for columns in found]

    def get(self, id_: str) -> tuple[Row, str | None] | None:
        """Returns a run and its details."""
        with self._transaction(writes=False) as db:
            select = f"SELECT {_COLUMNS}, details FROM runs JOIN contents USING (id) WHERE id = ?"
            for *columns, details in db.execute(select, (id_,)):
                return _row(*columns), details and zlib.decompress(details).decode()
            return None

    def delete(self, *, id_: str | None = None, location: str | None = None) -> Sequence[str]:
        """Delete one run, one notebook's runs, or all. Returns their ids, the latest last."""
        where = "WHERE coalesce(id = :id, 1) AND coalesce(location = :location, 1)"
        values = {"id": id_, "location": None if location is None else os.fsencode(location)}
        with self._transaction() as db:
            select = f"SELECT id FROM runs {where} ORDER BY saved_at"
            ids = [found for (found,) in db.execute(select, values)]
            db.execute(f"DELETE FROM runs {where}", values)
            return ids

    def move(self, old: str, new: str) -> bool:
        """Follow the rename of a file or a directory. Returns whether any run was moved."""
        source, target = os.fsencode(old), os.fsencode(new)
        with self._transaction() as db:
            moves = [
                (target + location.removeprefix(source), location)
                for (location,) in db.execute("SELECT DISTINCT location FROM runs")
                if location == source or location.startswith(source + b"/")
            ]
            db.executemany("UPDATE runs SET location = ? WHERE location = ?", moves)
            return bool(moves)

    def prune(self, saved_since: float) -> None:
        """Delete the runs that are too old, and then the oldest until the others fit."""
        with self._transaction() as db:
            db.execute("DELETE FROM runs WHERE saved_at < ?", (saved_since,))
            db.execute(
                "DELETE FROM runs WHERE id IN (SELECT id FROM (SELECT id,"
                " sum(size) OVER (ORDER BY saved_at DESC) AS total FROM runs) WHERE total > ?)",
                (self._max_bytes,),
            )

    @contextmanager
    def _transaction(
        self, *, writes: bool = True, creates: bool = False
    ) -> Iterator[sqlite3.Connection]:
        try:
            if creates and not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(0o600)
            # Until there is something to keep, an empty database in memory gives the same answers.
            is_absent = not (self.path.exists() and (creates or self.path.stat().st_size))
            if not is_absent and self._damage and self._damage[0] == self._identity():
                raise self._damage[1]
            target = ":memory:" if is_absent else self.path
            with closing(sqlite3.connect(target, _LOCK_TIMEOUT, isolation_level=None)) as db, db:
                self._begin(db, writes=writes)
                if writes and not is_absent:
                    self._check(db)
                yield db
        except sqlite3.OperationalError as error:  # It is locked, read-only, or its disk is full.
            is_foreign = error.sqlite_errorcode == sqlite3.SQLITE_ERROR
            raise self._damaged(error) if is_foreign else self._unusable(error) from error
        except OSError as error:
            raise self._unusable(error.strerror) from error
        except (sqlite3.DatabaseError, zlib.error) as error:
            raise self._damaged(error) from error

    def _begin(self, db: sqlite3.Connection, *, writes: bool) -> None:
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("PRAGMA secure_delete = ON")  # What a user deletes may hold a secret.
        if not db.execute("PRAGMA page_count").fetchone()[0]:
            db.execute("PRAGMA auto_vacuum = FULL")
        db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise RayLabError(
                "history_unavailable",
                f"The history in {self.path} is from a newer RayLab, so it is not used.",
                "Upgrade RayLab.",
            )
        if not version:
            if db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise self._damaged("it is not RayLab's")
            for statement in _SCHEMA:
                db.execute(statement)

    def _check(self, db: sqlite3.Connection) -> None:
        """Read the whole file once, so that damage is found before anything is written."""
        if (inode := self.path.stat().st_ino) != self._checked_inode:
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise self._damaged("some of its pages are not valid")
            self._checked_inode = inode

    def _identity(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns

    def _unusable(self, cause: object) -> RayLabError:
        return RayLabError(
            "history_unavailable",
            f"The history in {self.path} can't be used now: {cause}.",
            "Your work is not affected. RayLab tries again with the next run.",
        )

    def _damaged(self, cause: object) -> RayLabError:
        error = RayLabError(
            "history_unavailable",
            f"The history in {self.path} is damaged ({cause}), so it is not used.",
            "Move the file away to begin a new history.",
        )
        self._damage, self._checked_inode = (self._identity(), error), None
        return error


def _row(*columns: Any) -> Row:
    row = Row(*columns)
    return row._replace(
        location=os.fsdecode(row.location), record=zlib.decompress(columns[-1]).decode()
    )
