"""Seeing every candidate, previewing an erasure, and erasing many with one receipt."""

import io
import json

import pytest
from typer.testing import CliRunner

from reidloop import ApiError, Client
from reidloop.cli.main import app
from reidloop_services.access.roles import SETTINGS_ADMIN
from reidloop_services.core.paging import Paging
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.erasures import parse_erasures
from reidloop_services.ops.backups.restore import restore
from reidloop_services.privacy.erasure import list_erasures
from tests.support.deployment import KEY, open_context, stored_keys
from tests.support.files import picture
from tests.support.jobs import accept, work
from tests.support.learning import add_version
from tests.support.lineage import add_items, add_learned_version
from tests.support.modes import both_modes, embedded_only
from tests.support.traces import traces


@pytest.fixture
def client(api):
    return Client(str(api.base_url), KEY)


def finish(context, job):
    return work(context, get_job(context, job["id"]))


@both_modes
def test_people_and_items_share_a_receipt_that_the_preview_foretold(client, context, tmp_path):
    add_learned_version(context, "a")
    *_, unnamed, _ = add_items(context, "g", "Ann-X", "Ann-X", "Bea-X", None, "Cy-X")
    back_up(context, backup := io.BytesIO())
    add_items(context, "g", "Later-X")
    whom = {
        "gallery": "g",
        "person_ids": ["Ann-X", "Bea-X ", "Later-X", "Anne-X"],
        "item_ids": [unnamed, 9999999],
    }

    before, preview = stored_keys(context), client.preview_erasure(**whom)
    assert (preview["unknown_person_ids"], preview["unknown_item_ids"]) == (["Anne-X"], [9999999])
    assert (stored_keys(context), [*client.erasures()]) == (before, [])
    assert client.preview_erasure(**whom) == preview

    job = finish(context, client.erase(**whom))
    assert job.result["removed"] == preview["removed"]
    assert (job.result["removed"]["items"], job.result["not_found"]) == (5, 2)
    assert traces(context, "Ann-X", "Bea-X", "Cy-X") == {"Cy-X"}
    assert [entry["job"]["id"] for entry in client.erasures()] == [job.id] * 4, "without the mistyped id"
    assert client.preview_erasure("Bea-X", gallery="g")["repeats"] == client.erase("Ann-X", gallery="g")["id"]
    with pytest.raises(ApiError, match="Nothing is stored"):
        client.erase(gallery="g", person_ids=["Ann-X", "Anne-X"])

    target = open_context({"REIDLOOP_HOME": tmp_path / "restored"})
    listed = parse_erasures(client.export_erasures(tmp_path / "list.json").read_bytes())
    assert restore(target, io.BytesIO(backup.getvalue()), listed).erasures.repeated == 1
    assert traces(target, "Ann-X", "Bea-X", "Cy-X") == {"Cy-X"}
    again = list_erasures(target, Paging(), SETTINGS_ADMIN).items
    assert {one.person_digest for one in again} == {one.person_digest for one in listed.erasures}


@embedded_only
def test_an_id_that_only_an_archive_may_hold_is_said_to_be_unsure(client, context):
    accept(context, "a")
    preview = client.preview_erasure(domain="a", person_ids=["p3", "p33"])
    assert (preview["unread"], preview["unknown_person_ids"]) == (True, ["p3", "p33"])
    receipt = finish(context, client.erase(domain="a", person_ids=["p3", "p33"])).result
    assert (receipt["removed"]["upload_images"] > 0, receipt["not_found"]) == (True, 1)
    assert len([*client.erasures()]) == 1


@embedded_only
def test_the_command_offers_more_candidates_and_erases_all_that_match(api, client, context, tmp_path):
    def command(*arguments, typed=""):
        environment = {"REIDLOOP_URL": str(api.base_url), "REIDLOOP_API_KEY": KEY}
        return CliRunner().invoke(app, list(map(str, arguments)), input=typed, env=environment)

    add_version(context)
    client.put_gallery("g")
    client.enrol("g", [picture(1)] * 3)
    client.enrol("g", picture(1), person_id="Ann")
    (photo := tmp_path / "who.jpg").write_bytes(picture(1))
    some, every = (client.erasure_candidates(photo, gallery="g", k=k) for k in (3, 4))
    assert (some["more"], some["more_match"], every["more"]) == (True, True, False)

    done = command(
        "erase", "--gallery", "g", "--photo", photo, "-k", 2, "--dry-run", "--json", typed="more\nmatches\n"
    )
    assert "More candidates than these match" in done.stderr
    assert json.loads(done.stdout[done.stdout.index("{") :])["removed"]["items"] == 4
    client.enrol("g", [picture(1)] * 8)
    done = command("erase", "--gallery", "g", "--photo", photo, "--dry-run", "--json", typed="matches\n")
    assert json.loads(done.stdout[done.stdout.index("{") :])["removed"]["items"] == 12, "past the first ten"
    asked = command("erase", "Ann", "--person", "Anne", "--gallery", "g", typed="n\n").stderr
    assert ("1 items" in asked, "Nothing is stored under: Anne." in asked) == (True, True)
    assert "gallery person ids" in " ".join(command("inventory", "--breakdown").stdout.split())


@both_modes
def test_the_inventory_is_broken_down_by_site_and_gallery(client, context):
    for site in ("a", "b", "b"):
        add_learned_version(context, site)
    add_items(context, "g", "Ann", "Ann", "Bea", None)
    add_items(context, "h", "Ann")
    client.put_gallery("h", retention_days=1)
    held = {one["kind"]: one for one in client.inventory()}

    def parts(kind):
        return {part["domain"] or part["gallery"]: part["count"] for part in held[kind]["breakdown"]}

    assert (parts("gallery_person_ids"), parts("memory_images")) == ({"g": 2, "h": 1}, {"a": 2, "b": 4})
    assert [bool(part["deadline"]) for part in held["gallery_crops"]["breakdown"]] == [False, True]
    for one in (one for one in held.values() if one["breakdown"]):
        assert all(
            sum(part[field] for part in one["breakdown"]) == one[field] for field in ("count", "bytes")
        )
