"""Maps between the embeddings of two versions, so that a gallery needs no images to follow them."""
