"""From an upload to labelled images. Nothing here imports torch."""
