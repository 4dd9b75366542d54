"""Sites, which the API calls domains: their uploads, evaluation sets, memories and links."""
