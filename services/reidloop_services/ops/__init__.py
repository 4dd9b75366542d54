"""Running an installation: controlling jobs, metrics, notices, `reidloop doctor`, and backups."""
