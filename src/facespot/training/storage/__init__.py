"""The files of a run: their names, serialization and migrations."""
