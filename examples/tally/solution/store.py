import os
import sqlite3

db = sqlite3.connect(os.environ["DATA_DIR"] + "/tallies.db", isolation_level=None)
db.execute("create table if not exists tallies (name text primary key, total text)")


def load(name):
    row = db.execute("select total from tallies where name = ?", [name]).fetchone()
    return row[0] if row else "0"


def save(name, total):
    db.execute("replace into tallies values (?, ?)", [name, total])
