"""Making a version of a model that was trained elsewhere."""
