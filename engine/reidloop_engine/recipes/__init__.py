"""Recipes: the frozen configuration of an update."""
