"""Linking tracks into people, with nobody labelling anyone. What it makes is model-labelled."""
