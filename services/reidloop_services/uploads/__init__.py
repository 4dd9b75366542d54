"""How footage arrives for a site or a gallery: archives in parts, and videos that must be cut."""
