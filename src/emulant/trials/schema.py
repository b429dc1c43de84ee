"""The tables of a study's database, as the steps that lead to each version from the one before.

A new database takes every step. A released step is never edited: a change is a further step.
"""

from collections.abc import Iterator

APPLICATION = int.from_bytes(b"emul")
_STEPS = (
    (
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
        f"PRAGMA application_id = {APPLICATION}",
    ),
    ("CREATE TABLE simulator (part TEXT PRIMARY KEY, digest TEXT NOT NULL)",),
)
VERSION = len(_STEPS)


def upgrade_from(version: int) -> Iterator[str]:
    """The statements that bring a database up to date. An empty one has version 0."""
    for reached, statements in enumerate(_STEPS[version:], version + 1):
        yield from statements
        yield f"PRAGMA user_version = {reached}"
