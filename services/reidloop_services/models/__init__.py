"""Model versions: reading, serving, scoring and exporting them."""
