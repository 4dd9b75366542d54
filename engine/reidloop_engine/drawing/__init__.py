"""People drawn by a program. They are nobody, so they may be kept, shipped and shown."""
