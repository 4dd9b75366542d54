"""A network's ONNX graph: who exports it, what serves meanwhile, and when it goes."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import delete, select

from reidloop_engine.networks.inference import TorchNetwork
from reidloop_engine.onnx.session import OnnxNetwork
from reidloop_services.models import graphs
from reidloop_services.models.export import find_export, write_export
from reidloop_services.models.graphs import Exporter, find_graph
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Graph, Version
from reidloop_services.updates.pruning import PruneRequest, prune
from reidloop_services.updates.stages import train
from tests.support.deployment import configured
from tests.support.files import picture
from tests.support.graphs import TINY_NETWORK, exported
from tests.support.jobs import work
from tests.support.learning import add_version, start
from tests.support.servers import wait_for


@pytest.fixture
def stored(context):
    """The key of a version that an earlier release made, which has no graph."""
    key = add_version(context)
    with context.db.write() as session:
        session.execute(delete(Graph))
    return key


def test_pytorch_serves_a_stored_version_until_its_graph_is_there(context, stored, monkeypatch):
    exports, go = [], threading.Event()

    def slowly(_, network):
        exports.append(network)
        assert go.wait(60)
        return exported(network)

    def serving():
        models.load_ahead([stored])
        return type(models._networks.get(stored))

    monkeypatch.setattr(Exporter, "_export_in_child", slowly)
    models, photos = ModelServer(configured(context, serving_runtime="onnx")), [Photo("a.jpg", picture())]
    assert [serving(), serving()] == [TorchNetwork] * 2
    meanwhile = models.embed_with_live(photos).embeddings
    go.set()
    wait_for(lambda: serving() is OnnxNetwork, "the switch to ONNX Runtime")
    np.testing.assert_allclose(models.embed_with_live(photos).embeddings, meanwhile, atol=1e-5)
    assert exports == [TINY_NETWORK]


@pytest.mark.slow
@pytest.mark.parametrize("_idle_environment", ["embedded"], indirect=True)
def test_a_stored_version_is_exported_with_no_worker(context, stored):
    assert len(write_export(ModelServer(context), find_export(context, 1, "onnx"))) > len(
        context.store.get(stored)
    )
    assert find_graph(context, TINY_NETWORK) == exported(TINY_NETWORK)


def test_a_candidates_graph_is_stored_with_its_weights(context, monkeypatch):
    attempt = work(context, start(context, "a"), until="train")
    assert find_graph(context, TINY_NETWORK) is None
    monkeypatch.setattr(train, "ensure_graph", lambda *given: graphs.ensure_graph(*given, exported))
    train.run_train(attempt)
    assert find_graph(context, TINY_NETWORK) == exported(TINY_NETWORK)


def test_a_graph_is_pruned_with_the_last_version_that_has_its_network(context):
    def networks():
        with context.db.read() as session:
            return set(session.scalars(select(Graph.network)))

    other = replace(TINY_NETWORK, transformer_blocks=1)
    for number in (1, 2, 3):
        add_version(context, number)
    graphs.ensure_graph(context, other, lambda _: b"graph")
    with context.db.write() as session:
        for version in session.scalars(select(Version).where(Version.version > 1)):
            version.recipe = version.recipe | {
                "network": version.recipe["network"] | {"transformer_blocks": 1}
            }
    prune(context, PruneRequest(versions=[2]))
    assert networks() == {Graph.name_of(TINY_NETWORK), Graph.name_of(other)}
    prune(context, PruneRequest(versions=[3]))
    assert networks() == {Graph.name_of(TINY_NETWORK)}
