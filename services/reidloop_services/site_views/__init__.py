"""What the API shows of a site, which depends on the versions that learned it."""
