"""A gallery's items, grouped into people. Such a person is model-labelled, and never becomes a person id."""
