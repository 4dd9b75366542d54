"""From an upload to a live version. job.py declares the stages, and stages/ has a file for each."""
