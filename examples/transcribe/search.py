"""The search index, which stands for anything built on a transcript. Run it with some words."""

import sqlite3
import sys

database = sqlite3.connect("search.db")
database.execute("CREATE VIRTUAL TABLE IF NOT EXISTS transcripts USING fts5(name UNINDEXED, text)")


def put(name: str, text: str) -> None:
    with database:
        database.execute("DELETE FROM transcripts WHERE name = ?", [name])
        database.execute("INSERT INTO transcripts VALUES (?, ?)", [name, text])


def find(phrase: str) -> list[str]:
    # Quoted, so that punctuation is not read as query syntax.
    quoted = '"{}"'.format(phrase.replace('"', '""'))
    rows = database.execute("SELECT name FROM transcripts(?) ORDER BY name", [quoted])
    return [name for (name,) in rows]


if __name__ == "__main__":
    for name in find(" ".join(sys.argv[1:])):
        print(name)
