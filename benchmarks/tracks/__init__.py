"""Learning from tracks: against true labels, under the gate without labels, and at scale."""
