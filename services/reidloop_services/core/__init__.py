"""What every feature builds on: settings, errors, the database and the object store."""
