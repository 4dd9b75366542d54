"""The daily work in a real browser."""

import json
import re
from datetime import timedelta
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from reidloop_engine.data.generated import GeneratedSite
from reidloop_services.core.db.base import now
from reidloop_services.ops.workers import queue_statuses
from reidloop_services.updates.promotion import PROMOTION, PromotionRequest
from tests.support.browser import (
    confirm,
    drop,
    expect_job,
    expect_refusal,
    overflows,
    press,
    serious_findings,
)
from tests.support.deployment import KEY, TINY
from tests.support.files import read_folder, zipped
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow
SCRIPT = "<script>alert(1)<script><img src=x onerror=alert(2)>"  # a name may hold no slash
STRANGERS = GeneratedSite(3)


@pytest.fixture(scope="module")
def service(service, sites):
    service.start_from_version_1(sites)
    service.client.put_gallery("visitors", keep_images=True)
    for person in range(4):
        service.client.enrol("visitors", STRANGERS.photo(person), person_id=f"visitor-{person}")
    return service


def upload(page, archive, overrides=()):
    page.goto("/ui/sites")
    drop(page, page.locator(".drop-zone"), archive)
    expect(page.locator("[name=name]")).to_have_value(archive.stem)
    page.locator("summary", has_text="Options").click()
    page.get_by_label("Recipe overrides").fill("\n".join(overrides))
    press(page, "Upload and learn")


def test_from_upload_to_search_and_back_to_the_version_before(page, service, sites, photo, tmp_path):
    (archive := tmp_path / "b.zip").write_bytes(zipped(read_folder(sites["b"]) | {"x/y/cut.jpg": b"no"}))
    upload(page, archive, [f"{field}={value}" for field, value in TINY.items()])
    expect_job(page, "Succeeded")
    expect(page.get_by_text("Version 2 went live")).to_be_visible()
    assert page.evaluate("Chart.getChart(document.querySelector('canvas')).data.datasets[0].data.length") == 1

    page.get_by_role("link", name="Open the site").click()
    page.get_by_text("1 file rejected").click()
    expect(page.get_by_text("x/y/cut.jpg")).to_be_visible()
    page.get_by_role("link", name="Memory").click()
    expect(page.get_by_text("No image is a near copy").first).to_be_visible()
    press(page, "Show examples")
    expect(page.get_by_alt_text("The same, restyled").first).to_have_js_property("naturalWidth", 28)

    page.get_by_role("link", name="Galleries").click()
    press(page, "New gallery")
    page.locator("[name=name]").fill("lobby")
    page.get_by_label("Keep the images").check()
    press(page, "Create")
    for count, (person, camera) in enumerate(((0, "north"), (1, "south")), 1):
        expect(page.locator(".stat", has_text="Items").first.locator("dd")).to_have_text(str(count - 1))
        page.wait_for_load_state()
        drop(page, page.locator(".drop-zone").first, photo(person))
        page.get_by_label("Person id").fill(f"guest-{person}")
        page.get_by_label("Camera", exact=True).fill(camera)
        press(page, "Enrol")
    expect(page.locator(".stat", has_text="Items").first.locator("dd")).to_have_text("2")
    page.get_by_role("link", name="Search it").click()
    page.wait_for_load_state()
    drop(page, page.locator(".drop-zone"), photo(1))
    expect(page.locator(".match strong")).to_have_text(["guest-1", "guest-0"])
    expect(page.locator(".match").first).to_contain_text("Match")
    expect(page.locator(".match img").first).to_have_js_property("naturalWidth", 48)
    assert serious_findings(page) == []
    page.locator("summary", has_text="Filters").click()
    page.get_by_label("north").check()
    page.get_by_label("One result for each person").check()
    page.get_by_label("Re-rank").check()
    press(page, "Search")
    expect(page.locator(".match strong")).to_have_text(["guest-0"])

    page.goto("/ui/models/1")
    press(page, "Roll back…")
    confirm(page, "It has not learned b", "Roll back")
    expect_job(page, "Succeeded")
    assert service.client.model()["version"] == 1


def test_an_erasure_asks_and_gives_a_receipt(page, service):
    person, *others = sorted({item["person_id"] for item in service.client.memory("a")})
    page.goto("/ui/sites/a")
    page.get_by_label("Id of the person to erase").fill(person)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Go back")).to_be_focused()
    page.keyboard.press("Escape")
    assert person in {item["person_id"] for item in service.client.memory("a")}
    press(page, "Erase…")
    confirm(page, f"Erase {person} from a?", "Erase for good")
    expect_job(page, "Succeeded")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save the receipt").click()
    assert json.loads(download.value.path().read_text())["result"]["removed"]["memory_images"] > 0
    assert sorted({item["person_id"] for item in service.client.memory("a")}) == others


def test_a_failed_job_names_its_cause_and_can_be_retried(page, service, tmp_path):
    (archive := tmp_path / "broken.zip").write_bytes(zipped({"notes.txt": b"no images"}))
    upload(page, archive)
    expect_job(page, "Failed")
    expect(page.get_by_text("The upload holds no JPEG")).to_be_visible()
    press(page, "Retry")
    expect(page.get_by_text("Attempt 2")).to_be_visible()
    expect_job(page, "Failed")
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("link", name="Update of broken failed")).to_be_visible()

    upload(page, archive.rename(tmp_path / "a.zip"))
    expect_refusal(page, "The name 'a' is taken", 409)


def test_a_waiting_job_is_cancelled_after_a_question(page, service):
    with service.context.db.write() as session:
        job = PROMOTION.create(session, PromotionRequest(version=1))
        job.stages[0].not_before = now() + timedelta(hours=1)
    page.goto(f"/ui/jobs/{job.id}")
    press(page, "Cancel…")
    with page.expect_response(page.url):  # the page refreshes itself, and the question stays
        pass
    confirm(page, "you can retry", "Cancel the job")
    expect_job(page, "Cancelled")


def test_a_gallery_is_imported_changed_and_deleted_and_the_log_shows_it(page, service, tmp_path):
    (archive := tmp_path / "crowd.zip").write_bytes(zipped({"1.jpg": STRANGERS.photo(1)}))
    service.client.put_gallery("crowd", keep_images=True)
    page.goto("/ui/galleries/crowd")
    drop(page, page.locator(".drop-zone", has_text="archive"), archive)
    press(page, "Import")
    expect(page.get_by_text("1 image enrolled")).to_be_visible()

    page.goto("/ui/galleries/crowd/items")
    expect(page.locator(".match img")).to_have_js_property("naturalWidth", 48)
    page.goto("/ui/galleries/crowd")
    press(page, "Options…")
    page.get_by_label("Keep the images").uncheck()
    press(page, "Continue")
    with page.expect_navigation():
        confirm(page, "This deletes 1 kept image", "Change and delete")
    expect(page.get_by_text("Not kept", exact=True)).to_be_visible()
    press(page, "Delete gallery…")
    page.get_by_label("Type its name").fill("crowd")
    confirm(page, "This deletes 1 item", "Delete for good")
    expect_job(page, "Succeeded")

    page.goto("/ui/audit")
    page.get_by_label("Action").select_option("erase")
    press(page, "Filter")
    page.wait_for_url(re.compile("action=erase$"))
    expect(page.locator("tbody tr").first).to_contain_text("crowd")


def test_a_lesser_key_is_offered_only_what_it_may_do_until_it_is_revoked(page, service, photo):
    page.goto("/ui/keys")
    press(page, "New key")
    page.locator("[name=name]").fill("desk")
    page.get_by_label("Role").select_option("search")
    page.get_by_label("Only these galleries").fill("visitors\nthe yard\n")
    press(page, "Create")
    expect_refusal(page, "There is no gallery 'the yard'", 422)
    page.get_by_label("do not exist yet").check()
    press(page, "Create")
    key = page.get_by_label("Keep it now").input_value()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == key
    with page.expect_navigation():
        press(page, "I have kept it")
    press(page, "Sign out")
    page.wait_for_url("/ui/sign-in")

    page.goto("/ui/search")
    page.keyboard.type(f"not {KEY}\n")
    expect_refusal(page, "This key is wrong", 401)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.wait_for_url("/ui/search")
    offered = ["Overview", "Models", "Search", "Galleries", "API reference"]
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(offered)
    expect(page.get_by_label("Gallery").get_by_role("option")).to_have_text(["visitors"])
    for path in ("/ui/models/1", "/ui/galleries/visitors"):
        page.goto(path)
        expect(page.locator("main").locator("button, [href*=export]")).to_have_count(0)
    assert page.goto("/ui/sites").status == 403
    expect(page.get_by_text("This key has the role search")).to_be_visible()

    page.goto("/ui/search")
    [listed] = service.client.keys()
    assert listed["galleries"] == ["the yard", "visitors"]
    service.client.revoke_key(listed["id"])
    drop(page, page.locator(".drop-zone"), photo(0))
    expect(page.get_by_label("API key")).to_be_visible()
    assert [re.search(r"40\d", fault)[0] for fault in page.faults] == ["403", "401"]
    page.faults.clear()


def test_a_script_as_an_id_stays_text(page, service, photo):
    person = "<script>alert(1)</script>"
    service.client.put_gallery(SCRIPT, keep_images=True)
    service.client.enrol(SCRIPT, STRANGERS.photo(0), person_id=person, camera=SCRIPT)
    page.goto(f"/ui/search?gallery={quote(SCRIPT)}")
    drop(page, page.locator(".drop-zone"), photo(0))
    expect(page.locator(".match strong")).to_have_text(person)

    page.goto("/ui/galleries")
    press(page, "New gallery")
    page.locator("[name=name]").fill(SCRIPT)
    press(page, "Create")
    expect_refusal(page, SCRIPT, 409)
    press(page, "Go back")
    page.get_by_role("link", name=SCRIPT).click()
    page.get_by_text("Find the person by photo").click()
    page.wait_for_load_state()
    drop(page, page.locator("details .drop-zone"), photo(0))
    page.get_by_label("All with this id").check()
    press(page, "Erase what is ticked…")
    confirm(page, f"Erase {person} from {SCRIPT}?", "Erase for good")
    expect_job(page, "Succeeded")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Erasure from {SCRIPT}")
    assert service.client.gallery(SCRIPT)["item_count"] == 0


def test_every_page_is_accessible_in_both_themes_and_fits_a_phone(page, service):
    wait_for(lambda: all(queue.alive for queue in queue_statuses(service.context)), "the heartbeats")
    page.goto("/")
    expect(page.locator(".worker.good")).to_have_text([re.compile(r"CPU, \d+ core|GiB")] * 3)
    first_job = list(service.client.jobs())[-1]["id"]
    lists = ("sites", "jobs", "models", "search", "galleries", "inventory", "erasures", "audit", "keys")
    details = (
        "sites/a",
        "sites/a/memory",
        f"jobs/{first_job}",
        "models/1",
        "galleries/visitors",
        "galleries/visitors/items",
    )
    paths = ["/", *(f"/ui/{path}" for path in (*lists, *details, "compare?first=1&second=1", "sign-in"))]
    for path in paths:
        page.goto(path)
        for scheme, width in (("light", 1280), ("dark", 360)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            assert (serious_findings(page), overflows(page)) == ([], False), (path, scheme)

    page.goto("/")
    press(page, "Menu")
    press(page, "Switch between light and dark")
    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
    page.evaluate("localStorage.clear()")
