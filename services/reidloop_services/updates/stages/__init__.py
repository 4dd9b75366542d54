"""The code of each stage. An update runs them in the order that its job declares."""
