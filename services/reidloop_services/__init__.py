"""The use cases, a package for each feature. The API and the workers are thin layers over them."""
