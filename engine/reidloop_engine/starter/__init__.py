"""The starter: the model that ships with reidloop, trained on drawn people alone."""
