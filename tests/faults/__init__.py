"""The fault runner and the soak. docs/reliability.md describes them."""
