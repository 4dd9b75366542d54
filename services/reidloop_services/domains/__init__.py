"""Sites: their uploads, evaluation sets and memories."""
