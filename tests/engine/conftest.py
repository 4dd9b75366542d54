from contextlib import ExitStack

import pytest

from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.ingest import ingest
from reidloop_engine.runtime import Runtime


@pytest.fixture(scope="session")
def runtime():
    return Runtime.detect("float32")


@pytest.fixture(scope="session")
def generate(tmp_path_factory):
    with ExitStack() as stack:

        def ingested(seed, **options):
            folder = GeneratedSite(seed, **options).write(tmp_path_factory.mktemp("generated"))
            return stack.enter_context(ingest(folder))

        yield ingested


@pytest.fixture(scope="session")
def site(generate):
    return generate(0, people=15)
