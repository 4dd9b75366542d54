import pytest

from tests.api.conftest import serve  # noqa: F401
from tests.support.servers import install


@pytest.fixture(scope="session")
def tool(tmp_path_factory):
    """Gives the path of docker-compose or helm."""
    prefix = tmp_path_factory.mktemp("tools") / "prefix"
    install(prefix, ["docker-compose", "kubernetes-helm"])
    return lambda name: next(path for path in prefix.rglob(name) if path.is_file())
