"""The fault runner and the soak. docs/how-to/test-faults.md describes them."""
