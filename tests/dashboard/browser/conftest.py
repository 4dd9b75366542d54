"""A real browser, against a real service. No test may leave an error in the console.

With BEHIND_PROXY=1 the service runs on PostgreSQL, Redis and S3, and the browser reaches it through TLS.
"""

import os
from contextlib import nullcontext
from urllib.parse import urlsplit

import pytest

from benchmarks.interfaces.browser import chromium
from reidloop_engine.data.generated import GeneratedSite
from tests.support.browser import watch
from tests.support.proxy import tls_proxy

BEHIND_PROXY = bool(os.environ.get("BEHIND_PROXY"))


@pytest.fixture(scope="module")
def service(_running):
    return _running("cluster" if BEHIND_PROXY else "embedded")


@pytest.fixture(scope="module")
def address(service):
    with tls_proxy(service.url) if BEHIND_PROXY else nullcontext(service.url) as url:
        yield url


@pytest.fixture(scope="module")
def tabs(address):
    """The tests share its cache of scripts, and nothing else."""
    with chromium() as browser, browser.new_context(base_url=address, ignore_https_errors=True) as context:
        context.set_default_timeout(120_000)
        yield context


@pytest.fixture
def page(tabs, address, service):
    tabs.clear_cookies()
    tabs.request.get(urlsplit(service.client.sign_in_link()).path, max_redirects=0)
    assert [cookie["secure"] for cookie in tabs.cookies()] == [BEHIND_PROXY]
    with tabs.new_page() as page:
        page.faults = watch(page, address)
        yield page
        assert page.faults == []


@pytest.fixture
def photo(tmp_path):
    def write(person):
        (path := tmp_path / f"{person}.jpg").write_bytes(GeneratedSite(3).photo(person))
        return path

    return write
