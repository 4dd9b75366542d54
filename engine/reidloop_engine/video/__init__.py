"""From video, or frames, to a few crops of each track."""
