"""Errors, careful file access, parsing, watching and processes. Knows nothing of a hive."""
