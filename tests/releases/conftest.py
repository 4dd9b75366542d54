from tests.api.conftest import serve  # noqa: F401
