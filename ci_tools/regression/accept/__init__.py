"""Writes what a run found into the files that say what to expect."""
