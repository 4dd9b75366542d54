"""The use cases, a package for each feature. The API and the workers are thin layers over them."""

from reidloop_services.ops import schema  # noqa: F401  (so that foreign keys between features resolve)
