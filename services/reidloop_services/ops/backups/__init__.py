"""Backing an installation up, and restoring it onto either kind of database and store."""
