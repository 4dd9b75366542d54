import gc
import logging
import os
import sys
from dataclasses import replace

import pytest
import structlog
from hypothesis import settings

from reidloop_engine.data.generated import GeneratedSite
from reidloop_services.core.db.migrations import migrate
from tests.support.deployment import PATIENT, Deployment, open_context, wipe
from tests.support.modes import MODES
from tests.support.receiver import receiving
from tests.support.servers import running_servers

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

LONGEST_GROUPS = ["embedded-deployment", "cluster-deployment", "test_wheel", "cluster"]
DEPLOYMENTS = pytest.StashKey[dict]()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The collector would otherwise walk torch's objects again and again, all through the run."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def _needs_deployment(item):
    return "_running" in item.fixturenames


def _repeats_on_a_cluster(item):
    """Whether it is there only because a fixture offers both modes, and not because the test asks."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    asked = [mark.args[0] for mark in item.iter_markers("parametrize")]
    fixtures = ("_idle_environment", "service", "learned")
    return any(parameters.get(name) == "cluster" for name in fixtures if name not in asked)


def _group_of(item):
    """One process takes a whole group, so that each deployment, and each file's fixtures, start once."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    modes = [value for value in parameters if isinstance(value, str) and value in MODES]
    if _needs_deployment(item):
        return f"{modes[0] if modes else 'embedded'}-deployment"
    return "cluster" if "cluster" in modes else item.path.stem


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """The long groups go first and the short ones last, so that all processes end together."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group_of(item)))
        if _repeats_on_a_cluster(item):
            item.add_marker(pytest.mark.repeated)
    yield
    slow = {_group_of(item) for item in items if item.get_closest_marker("slow")}

    def turn(item):
        group = _group_of(item)
        return [*LONGEST_GROUPS, group].index(group), group not in slow

    items.sort(key=turn)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """An idle deployment sweeps and polls, which takes a seventh of a core."""
    if nextitem and not _needs_deployment(nextitem):
        for deployment in item.config.stash.get(DEPLOYMENTS, {}).values():
            deployment.stop()


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    """The tests wipe what they are pointed at, so they must never see a developer's own service."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.upper().startswith("REIDLOOP_")]:
            patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _default_logging():
    """An API and a command may share a test's process, and the one must not log into the other's output."""
    structlog.configure(logger_factory=structlog.WriteLoggerFactory(sys.__stderr__))
    handlers = logging.root.handlers[:]
    yield
    structlog.reset_defaults()
    logging.root.handlers = handlers
    logging.captureWarnings(False)


@pytest.fixture(scope="session")
def servers():
    with running_servers() as running:
        yield running


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Generated sites in the folders layout."""
    root = tmp_path_factory.mktemp("sites")
    return {
        name: GeneratedSite(seed, people=40, shots=2).write(root / name) for seed, name in enumerate("abc")
    }


@pytest.fixture(scope="session")
def allowed_receiver():
    """The one place to which the deployments may send webhooks."""
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def _running(request, tmp_path_factory, allowed_receiver):
    """Each deployment starts when it is first needed, and serves until the tests of deployments are over."""
    from tests.support.graphs import stock_graph  # It loads torch, which many runs have no use for.

    started = request.config.stash[DEPLOYMENTS] = {}

    def get(mode):
        if mode not in started:
            environment = (
                request.getfixturevalue("servers").environment("service", 0) if mode == "cluster" else {}
            )
            environment |= {"REIDLOOP_WEBHOOK_HOSTS": allowed_receiver.url}
            started[mode] = Deployment(tmp_path_factory.mktemp(mode), environment)
            request.addfinalizer(started[mode].stop)
        if not started[mode].processes:
            started[mode].start()
        wipe(started[mode].context)
        stock_graph(started[mode].context)
        return started[mode]

    return get


@pytest.fixture(params=MODES)
def service(request, _running):
    """An empty service with real workers."""
    return _running(request.param)


@pytest.fixture(scope="module", params=MODES)
def learned(request, _running, sites):
    """A service whose version 1 learned site a. A module's tests share it, so none may use `service` too."""
    deployment = _running(request.param)
    deployment.start_from_version_1(sites)
    return deployment


@pytest.fixture(scope="session", params=MODES)
def _idle_environment(request, tmp_path_factory):
    environment = PATIENT | {"REIDLOOP_HOME": str(tmp_path_factory.mktemp("idle"))}
    if request.param == "cluster":
        environment |= request.getfixturevalue("servers").environment("idle", 1)
    context = open_context(environment)
    migrate(context.db)
    context.store.prepare()
    return environment


@pytest.fixture
def environment(_idle_environment):
    """The variables of `context`, for a command."""
    return _idle_environment


@pytest.fixture
def sent():
    return []


@pytest.fixture(scope="session")
def _idle_database(_idle_environment):
    """Tests share it for its compiled statements, so one that listens to its engine must stop again."""
    return open_context(_idle_environment).db


@pytest.fixture
def context(_idle_environment, _idle_database, sent):
    """The real database and store with no worker, for tests that play the workers' part."""
    opened = open_context(_idle_environment, lambda *message: sent.append(message))
    context = replace(opened, db=_idle_database)
    wipe(context)
    yield context
    context.db.engine.dispose()
