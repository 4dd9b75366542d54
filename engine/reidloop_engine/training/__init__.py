"""Training on a new site while replaying the earlier ones."""
