"""Who may read what, through nested groups and folders.

The program only writes facts. The recursive view `access` works out what follows from them.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import LiteralString

import psycopg

HELP = """\
can WHO ITEM           ask whether a user or group may read a document or folder
join WHO GROUP         leave WHO GROUP
share ITEM WHO         unshare ITEM WHO
move ITEM FOLDER
Try `can intern roadmap`, then `leave backend engineering`. Ctrl-D ends the program."""

CHANGES: dict[str, LiteralString] = {
    "join": "INSERT INTO members VALUES (%s, %s) ON CONFLICT DO NOTHING",
    "leave": "DELETE FROM members WHERE member = %s AND of_group = %s",
    "share": "INSERT INTO shares VALUES (%s, %s) ON CONFLICT DO NOTHING",
    "unshare": "DELETE FROM shares WHERE item = %s AND holder = %s",
    "move": "INSERT INTO items VALUES (%s, %s)"
    " ON CONFLICT (item) DO UPDATE SET folder = excluded.folder",
}


def can(db: psycopg.Connection, who: str, item: str) -> bool:
    found = db.execute("SELECT 1 FROM access WHERE who = %s AND item = %s", [who, item])
    return found.fetchone() is not None


def change(db: psycopg.Connection, statement: LiteralString, names: list[str]) -> list[str]:
    """Makes a change, and says what it did to everybody's access."""
    # A transaction sees its own writes in the view, so it could still refuse what it finds.
    with db.transaction():
        before = set(db.execute("SELECT who, item FROM access"))
        db.execute(statement, names)
        after = set(db.execute("SELECT who, item FROM access"))
    lost = [f"- {who} loses {item}" for who, item in sorted(before - after)]
    gained = [f"+ {who} gains {item}" for who, item in sorted(after - before)]
    return lost + gained


def answer(db: psycopg.Connection, line: str) -> str:
    match line.split():
        case ["can", who, item]:
            return "yes" if can(db, who, item) else "no"
        case [verb, first, second] if verb in CHANGES:
            return "\n".join(change(db, CHANGES[verb], [first, second])) or "no access has changed"
        case _:
            return HELP


def main() -> None:
    with psycopg.connect(os.environ["FRESHET_URL"], autocommit=True) as db:
        db.execute(Path(__file__).with_name("schema.sql").read_bytes())
        if sys.stdin.isatty():
            print(HELP)
        while True:
            line = input("> " if sys.stdin.isatty() else "")
            try:
                print(answer(db, line))
            except psycopg.DataError as error:
                print(error)


if __name__ == "__main__":
    with suppress(EOFError, KeyboardInterrupt):
        main()
