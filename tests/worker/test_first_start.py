"""The real starter in a new installation, with real workers."""

import shutil

import pytest

from reidloop import ApiError
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT
from reidloop_services.core.db.migrations import migrate
from tests.support.deployment import RUINOUS, Deployment
from tests.support.graphs import TINY_NETWORK, stock_graph
from tests.support.servers import wait_for

VISITORS = GeneratedSite(7, people=6, cameras=1, shots=1)


@pytest.fixture
def started(tmp_path, request):
    def start(environment):
        deployment = Deployment(tmp_path, environment | {"REIDLOOP_STARTER": "true"})
        migrate(deployment.context.db)
        for network in (DEFAULT.network, TINY_NETWORK):
            stock_graph(deployment.context, network)
        request.addfinalizer(deployment.stop)
        deployment.start()
        return deployment

    return start


def wait_for_starter(service):
    wait_for(lambda: service.http.get("/v1/models/current").is_success, "the starter", 600)


@pytest.mark.slow
def test_a_new_home_searches_with_no_update_and_holds_a_first_update_that_is_worse(started, sites, tmp_path):
    service = started({})
    client = service.client
    wait_for_starter(service)  # on a busy machine, the start does not wait for it
    assert client.model()["version"] == 0
    client.put_gallery("g")
    service.succeed(client.import_gallery("g", VISITORS.write(tmp_path / "visitors")))
    found = client.search("g", VISITORS.photo(3, shot=1))
    assert (found["model_version"], found["matches"][0]["person_id"]) == (0, "person-003")
    exported = client.export(0, tmp_path / "starter.safetensors", format="safetensors")
    assert Embedder.from_bytes(exported.read_bytes()).network == DEFAULT.network

    result = service.learn(sites["a"], "a", RUINOUS)["result"]
    assert (result["model_version"], result["promoted"]) == (1, False)
    assert "must beat the starter" in result["gate"]["checks"][0]["reason"]
    assert client.compare(0, 1)["sites"][0]["change"] < 0

    assert service.succeed(client.bring_model(exported))["result"]["model_version"] == 2
    service.succeed(client.promote(2))
    assert client.search("g", VISITORS.photo(3, shot=1))["model_version"] == 0  # no map leads to it


@pytest.mark.slow
def test_a_cluster_starts_without_the_backbone_says_so_and_gets_it_later(
    started, servers, tmp_path, monkeypatch
):
    backbone = Pretrained().find(DEFAULT.network.backbone)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    service = started(servers.environment("starting", 4))

    def refusal():
        with pytest.raises(ApiError, match="No model is live") as refused:
            service.client.embed(VISITORS.photo(0))
        return str(refused.value)

    wait_for(lambda: "facebook/dinov2-small could not be downloaded" in refusal(), "the worker to say why")
    assert "facebook/dinov2-small could not be downloaded" in service.log()
    supplied = tmp_path / "pretrained" / f"{DEFAULT.network.backbone}.safetensors"
    supplied.parent.mkdir(parents=True)
    shutil.copyfile(backbone, tmp_path / "partial").replace(supplied)
    wait_for_starter(service)
    assert service.client.embed(VISITORS.photo(0))["model_version"] == 0
