from datetime import timedelta

import pytest

from reidloop import ApiError, Client
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import ConflictError
from reidloop_services.jobs.tables import Job
from reidloop_services.models.tables import Version
from reidloop_services.ops.job_control import cancel_job, retry_job
from reidloop_services.privacy.orphans import referenced_keys
from reidloop_services.sites.tables import Upload
from reidloop_services.updates.job import Plan
from reidloop_services.updates.promotion import promote
from tests.support.commands import run
from tests.support.deployment import KEY, stored_keys
from tests.support.jobs import accept
from tests.support.learning import add_version
from tests.support.lineage import add_items, add_learned_version, marked
from tests.support.modes import both_modes, embedded_only
from tests.support.traces import traces


@pytest.fixture
def client(api):
    with Client(str(api.base_url), KEY) as client:
        yield client


@both_modes
def test_weights_and_unreplayed_memories_go_and_the_rows_stay(client, context):
    for site, live in (("a", True), ("b", True), ("held", False), ("b", True), ("c", True)):
        add_learned_version(context, site, live=live)
    stale = promote(context, 3)
    cancel_job(context, stale.id)
    before = stored_keys(context)
    assert client.prune(keep=5)["pruned"] == []
    assert client.prune(dry_run=True)["pruned"] == [1, 2]
    assert stored_keys(context) == before

    done = client.prune(keep=0)
    assert (done["pruned"], done["memories"], done["memory_images"]) == ([1, 2, 3], 2, 4)
    assert [(one["version"], one["reason"]) for one in done["kept"]] == [
        (5, "it is live"),
        (4, "a rollback goes back to it"),
    ]
    assert stored_keys(context) == referenced_keys(context)
    assert len(before - stored_keys(context)) == 3 + 2 + 4
    assert not traces(context, marked("memory", "held-ann"))
    assert [len([*client.memory(site)]) for site in ("a", "b", "held")] == [2, 2, 0], (
        "version 5 replays a and b"
    )
    assert (client.model(1)["metrics"]["a"]["map"], bool(client.model(1)["pruned_at"])) == (50, True)
    assert {one["kind"]: one["count"] for one in client.inventory()}["trained_weights"] == 2 + 3
    assert client.prune([1, 2])["pruned"] == [], "a repeat changes nothing"

    for refused in (lambda: client.promote(1), lambda: client.export(1, "never written")):
        with pytest.raises(ApiError, match="was pruned") as refusal:
            refused()
        assert (refusal.value.status, refusal.value.code) == (409, "model_pruned")
    with pytest.raises(ConflictError, match="was pruned"):
        retry_job(context, stale.id)
    assert client.model()["version"] == 5


@embedded_only
def test_the_version_that_a_brought_model_replaced_stays_with_its_memories(client, context):
    for site in "ab":
        add_learned_version(context, site)
    add_version(context, 3, b"brought")
    with context.db.write() as session:
        for version in (session.get(Version, number) for number in (1, 2, 3)):
            version.live, version.went_live_at = version.version == 3, now()
            session.flush()
    done = client.prune(keep=1)
    assert (done["pruned"], done["memories"]) == ([1], 0)
    assert client.prune([2])["memories"] == 2, "unless it is named"


def test_what_a_gallery_a_job_or_a_held_candidate_needs_stays(client, context):
    add_learned_version(context, "a")
    add_items(context, "lobby", "ann")
    add_learned_version(context, "b")
    add_learned_version(context, "c")
    held = add_learned_version(context, "held", live=False)
    rolled_back, planned = (add_learned_version(context, site, live=False) for site in ("extra", "planned"))
    for site in "defg":
        add_learned_version(context, site)
    promote(context, 2)
    accept(context, "asks", recipe="quick", fresh=True, set=['replay.extra_domains=["extra"]'])
    stopped = cancel_job(context, accept(context, "stopped", recipe="quick", fresh=True).id)
    with context.db.write() as session:
        upload = session.get(Upload, session.get(Job, held.job_id).upload_id)
        upload.purged_at, upload.retained_until = None, now() + timedelta(days=1)
        replayed = [("planned", planned.domains[-1].memory_id)]
        plan = Plan(parent=3, from_pretrained=False, steps=1, precision="float32", domains=replayed)
        session.get(Job, stopped.id).plan = plan.model_dump(mode="json")

    for named, status in (([7, 1], 409), ([7, 99], 404)):
        with pytest.raises(ApiError) as refusal:
            client.prune(named)
        assert refusal.value.status == status
    assert client.prune([8])["pruned"] == [8]
    assert client.prune(keep=0)["pruned"] == [7]
    assert len([*client.memory("extra", version=rolled_back.version)]) == 2


@embedded_only
def test_the_command_asks_first(api, client, context):
    for site in "abc":
        add_learned_version(context, site)
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    asked = run("models", "prune", "--keep=0", environment=environment, typed="n\n", status=1)
    assert "This deletes the weights of version 1," in asked
    assert client.model(1)["pruned_at"] is None
    assert "Deleted" in run("models", "prune", "--keep=0", environment=environment, typed="y\n")
    assert "pruned" in run("models", environment=environment)
