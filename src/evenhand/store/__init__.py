"""SQLite, migrations and the run folder."""
