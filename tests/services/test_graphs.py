"""A network's ONNX graph: who exports it, what serves meanwhile, and when it goes."""

import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sqlalchemy import delete, select

from reidloop_api.background import load_live_version
from reidloop_engine.errors import WeightsError
from reidloop_engine.networks import tensor_file
from reidloop_engine.networks.inference import TorchNetwork
from reidloop_engine.onnx.graph import require_fit
from reidloop_engine.onnx.session import OnnxNetwork
from reidloop_services.core.db.migrations import migrate
from reidloop_services.core.errors import UnavailableError
from reidloop_services.models import graphs
from reidloop_services.models.export import find_export, write_export
from reidloop_services.models.graphs import find_graph
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.models.tables import Graph, Version
from reidloop_services.updates.pruning import PruneRequest, prune
from reidloop_services.updates.stages import train
from reidloop_worker.background import GraphExporter
from tests.support.deployment import configured, open_context
from tests.support.files import picture
from tests.support.graphs import TINY_NETWORK, exported, stock_graph
from tests.support.jobs import work
from tests.support.learning import add_version, start
from tests.support.servers import wait_for

HOMES = Path(__file__).parents[1] / "releases" / "homes"


@pytest.fixture
def stored(context):
    """The key of a version that an earlier release made, which has no graph."""
    key = add_version(context)
    with context.db.write() as session:
        session.execute(delete(Graph))
    return key


def test_pytorch_serves_a_stored_version_until_its_graph_is_there(context, stored, monkeypatch):
    exports = []

    def noted(_, network):
        exports.append(network)
        return exported(network)

    def serving():
        models.load_ahead([stored])
        return type(models._networks.get(stored))

    monkeypatch.setattr(GraphExporter, "_export_in_child", noted)
    models, photos = ModelServer(configured(context, serving_runtime="onnx")), [Photo("a.jpg", picture())]
    assert [serving(), serving()] == [TorchNetwork] * 2
    meanwhile = models.embed_with_live(photos).embeddings
    for _ in range(2):
        GraphExporter(context).look_once()
    assert serving() is OnnxNetwork
    np.testing.assert_allclose(models.embed_with_live(photos).embeddings, meanwhile, atol=1e-5)
    assert exports == [TINY_NETWORK]


@pytest.mark.parametrize("change", [{"neck.weight": torch.ones(3)}, {"neck.weight": None}])
def test_weights_that_do_not_fit_the_graph_are_refused(context, stored, change):
    tensors, description = tensor_file.parse("model", context.store.get(stored))
    changed = {name: tensor for name, tensor in (tensors | change).items() if tensor is not None}
    model = tensor_file.StoredModel(tensor_file.dump("model", changed, network=description["network"]))
    for load in (OnnxNetwork, require_fit):
        with pytest.raises(WeightsError, match=r"neck\.weight"):
            load(exported(TINY_NETWORK), model)


@pytest.mark.parametrize(
    ("runtime", "flag", "most_blur", "int8"),
    [
        ("auto", "avx512_vnni", 1, True),
        ("auto", "avx512_vnni", 0, False),
        ("auto", "avx2", 1, False),
        ("onnx", "avx_vnni", 1, False),
        ("onnx-int8", "avx2", 0, True),
    ],
)
def test_8_bits_serve_unasked_only_if_fast_and_faithful(context, monkeypatch, runtime, flag, most_blur, int8):
    key = add_version(context)
    monkeypatch.setattr("reidloop_services.models.serving.gpu_works", lambda: False)
    monkeypatch.setattr("reidloop_engine.gpu.processor_flags", lambda: frozenset([flag]))
    monkeypatch.setattr("reidloop_engine.onnx.session.MOST_BLUR", most_blur)
    assert ModelServer(configured(context, serving_runtime=runtime))._networks.get(key).int8 == int8


def test_the_live_version_is_loaded_before_the_first_request(context):
    key, models = add_version(context), ModelServer(context)
    add_version(context, 2)
    load_live_version(models)
    wait_for(lambda: [*models._networks.loaded()] == [key], "the live version alone")


def test_a_download_waits_for_the_workers_graph_but_not_for_ever(context, stored, monkeypatch):
    models, wanted = ModelServer(context), find_export(context, 1, "onnx")
    with monkeypatch.context() as patch:
        patch.setattr(graphs, "AWAITED_SECONDS", 0)
        with pytest.raises(UnavailableError, match="`control` worker"):
            write_export(models, wanted)
    monkeypatch.setattr(graphs, "sleep", lambda _: stock_graph(context))
    assert len(write_export(models, wanted)) > len(context.store.get(stored))


@pytest.mark.slow
@pytest.mark.parametrize("_idle_environment", ["embedded"], indirect=True)
def test_a_worker_exports_a_stored_versions_graph_in_a_child(context, stored):
    GraphExporter(configured(context, update_niceness=1)).look_once()  # Other tests would starve it.
    assert find_graph(context, TINY_NETWORK) == exported(TINY_NETWORK)


@pytest.mark.parametrize("release", sorted(HOMES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_each_network_of_an_earlier_release_gets_its_graph(release, tmp_path, monkeypatch):
    with tarfile.open(release) as archive:
        archive.extractall(tmp_path, filter="data")
    old = open_context({"REIDLOOP_HOME": tmp_path / "home"})
    migrate(old.db)
    monkeypatch.setattr(GraphExporter, "_export_in_child", lambda *_: b"graph")
    GraphExporter(old).look_once()
    with old.db.read() as session:
        networks = {one.network for one in session.scalars(select(Version)) if one.weights_key}
    assert networks
    assert all(find_graph(old, network) for network in networks)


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
