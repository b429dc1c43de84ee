"""Trials in SQLite. Each change is on disk before the call returns.

The rollback journal is kept, since write-ahead logging does not work on the network disks of clusters.
"""

import contextlib
import json
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from emulant.errors import EmulantError
from emulant.trials.records import Trial

SCHEMA_VERSION = 1
MAX_TRIALS = 100_000
_APPLICATION = int.from_bytes(b"emul")
_SCHEMA = (
    """CREATE TABLE trials (
        trial INTEGER PRIMARY KEY,
        state TEXT NOT NULL CHECK (state IN ('pending', 'running', 'done', 'failed')),
        inputs TEXT NOT NULL,
        outputs TEXT NOT NULL,
        note TEXT NOT NULL,
        seconds REAL,
        lost INTEGER NOT NULL,
        token TEXT NOT NULL
    )""",
    "CREATE TABLE memory (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
_WAIT_SECONDS = 3600  # another writer holds the lock while it fits a model


class _Rehearsed(Exception):
    pass


class Store:
    """With no path, the trials live in memory. Reading a study that has no database yet makes none."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._trials: dict[int, Trial] = {}
        self._version: int | None = None
        self._lock = threading.RLock()

    def _execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        try:
            if self._connection is None:
                self._connection = sqlite3.connect(
                    self.path or ":memory:", _WAIT_SECONDS, isolation_level=None, check_same_thread=False
                )
            return self._connection.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise EmulantError(
                f"Could not use {self.path}: {error}. Check its folder and the free space. Trials that were"
                " recorded are intact."
            ) from error
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from error

    def _damaged(self, cause: object) -> EmulantError:
        return EmulantError(
            f"{self.path} is damaged, or is not a study's database ({cause}). Restore it, or move it away to"
            " start afresh."
        )

    def _pragma(self, name: str) -> int:
        return self._execute(f"PRAGMA {name}").fetchone()[0]

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        with self._lock:
            if self._connection is not None and self._connection.in_transaction:
                yield
                return
            self._execute(f"BEGIN {kind}")
            try:
                self._refresh(create=kind == "IMMEDIATE")
                yield
                self._execute("COMMIT")
            except BaseException:
                self._version = None
                assert self._connection is not None
                self._connection.rollback()
                raise

    def writing(self) -> contextlib.AbstractContextManager[None]:
        """All the changes inside happen or none does, and no other writer comes between them."""
        return self._transaction("IMMEDIATE")

    @contextlib.contextmanager
    def rehearsing(self) -> Iterator[None]:
        """The changes inside are undone."""
        with contextlib.suppress(_Rehearsed), self.writing():
            yield
            raise _Rehearsed

    def _refresh(self, create: bool) -> None:
        if self._version is not None and self._version == self._pragma("data_version"):
            return
        if not self._execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            if not create:
                return
            for statement in _SCHEMA:
                self._execute(statement)
        if self._pragma("application_id") != _APPLICATION:
            raise self._damaged("another program made it")
        if (found := self._pragma("user_version")) > SCHEMA_VERSION:
            raise EmulantError(
                f"{self.path} has schema {found}, newer than this emulant's {SCHEMA_VERSION}. Upgrade"
                " emulant."
            )
        try:
            self._trials = {
                number: Trial(number, state, json.loads(inputs), json.loads(outputs), *rest)
                for number, state, inputs, outputs, *rest in self._execute(
                    "SELECT * FROM trials ORDER BY trial"
                )
            }
        except (sqlite3.DatabaseError, json.JSONDecodeError, TypeError) as error:
            raise self._damaged(error) from error
        self._version = self._pragma("data_version")

    def trials(self) -> list[Trial]:
        if self._connection is None and not (self.path and self.path.exists()):
            return []
        with self._transaction("DEFERRED"):
            return list(self._trials.values())

    def get(self, number: int) -> Trial | None:
        with self._transaction("DEFERRED"):
            return self._trials.get(number)

    def add(self, inputs: dict[str, Any]) -> Trial:
        with self.writing():
            if len(self._trials) >= MAX_TRIALS:
                raise EmulantError(
                    f"A study holds at most {MAX_TRIALS:,} trials. Start another from the best."
                )
            number = next(reversed(self._trials), 0) + 1
            return self.put(Trial(number, "pending", inputs, {}, token=secrets.token_hex(8)))

    def put(self, trial: Trial) -> Trial:
        with self.writing():
            row = trial.number, trial.state, json.dumps(trial.inputs), json.dumps(trial.outputs), *trial[4:]
            self._execute("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)
            self._trials[trial.number] = trial
        return trial

    def recall(self) -> dict[str, Any]:
        """What the search remembered, so that a resumed study goes on as it would have."""
        if not self.trials():
            return {}
        with self._lock:
            row = self._execute("SELECT value FROM memory WHERE name = 'search'").fetchone()
        return json.loads(row[0]) if row else {}

    def remember(self, memory: dict[str, Any]) -> None:
        with self.writing():
            self._execute("INSERT OR REPLACE INTO memory VALUES ('search', ?)", json.dumps(memory))

    @contextlib.contextmanager
    def coordinating(self) -> Iterator[None]:
        """One coordinator at a time, so that a trial marked running is either its own or was left behind."""
        lock = f"{self.path}.lock" if self.path else ":memory:"
        try:
            # The system frees SQLite's lock however the process ends.
            connection = sqlite3.connect(lock, timeout=1, isolation_level=None)
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise EmulantError(
                "This study is already being run. Stop that run first, or give it more --workers."
                if busy
                else f"Could not use {lock}: {error}. Check its folder's permissions."
            ) from error
        with contextlib.closing(connection):
            yield
