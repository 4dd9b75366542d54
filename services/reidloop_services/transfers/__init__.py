"""Archives that arrive in parts, for a site or a gallery."""
