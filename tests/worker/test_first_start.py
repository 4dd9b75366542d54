"""The real starter in a new installation, with real workers."""

import pytest

from reidloop import ApiError
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.recipes.named import DEFAULT
from reidloop_services.core.db.migrations import migrate
from tests.support.deployment import RUINOUS, Deployment
from tests.support.graphs import stock_graph
from tests.support.learning import RECIPE
from tests.support.servers import wait_for

VISITORS = GeneratedSite(7, people=6, cameras=1, shots=1)


def supply(service, name, weights):
    path = service.context.settings.pretrained_dir / f"{name}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(weights)


@pytest.fixture
def service(servers, tmp_path):
    """A new cluster that has no pretrained weights, and no way to the model hub."""
    offline = {"REIDLOOP_STARTER": "true", "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    service = Deployment(tmp_path, servers.environment("starting", 4) | offline)
    migrate(service.context.db)
    stock_graph(service.context)
    try:
        service.start()
        yield service
    finally:
        service.stop()


@pytest.mark.slow
def test_a_cluster_awaits_the_backbone_then_searches_with_no_update_and_holds_a_worse_one(
    service, sites, tmp_path
):
    client = service.client

    def refusal():
        with pytest.raises(ApiError, match="No model is live") as refused:
            client.embed(VISITORS.photo(0))
        return str(refused.value)

    wait_for(lambda: "facebook/dinov2-small could not be downloaded" in refusal(), "the worker to say why")
    assert "facebook/dinov2-small could not be downloaded" in service.log()
    for name in RECIPE.pretrained_names:
        supply(service, name, Pretrained().find(name))
    wait_for(lambda: service.http.get("/v1/models/current").is_success, "the starter", 600)
    assert client.embed(VISITORS.photo(0))["model_version"] == 0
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
