"""Keeping the store's objects and the database's rows in step, through any crash."""
