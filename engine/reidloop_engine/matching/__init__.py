"""What a gallery's own items say about its scores: its cameras' means, and where a match begins."""
