import re
from contextlib import ExitStack

import httpx
import pytest

from tests.api.conftest import api, serve  # noqa: F401
from tests.support.servers import NO_TLS


@pytest.fixture
def sign_in(api):  # noqa: F811
    """Gives a client with a session and its CSRF token: of this key, or else of the admin key."""

    def signed_in(key=None):
        link = api.post("/v1/sign-in-links", headers=key and {"Authorization": f"Bearer {key['key']}"})
        visitor = stack.enter_context(httpx.Client(base_url=api.base_url, timeout=60, verify=NO_TLS))
        page = visitor.get(link.json()["path"], follow_redirects=True).raise_for_status()
        visitor.headers["X-CSRF-Token"] = re.search(r'"csrf-token" content="(\w+)"', page.text)[1]
        return visitor

    with ExitStack() as stack:
        yield signed_in
