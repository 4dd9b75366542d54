"""Filters, results and the browser's Back button."""

import json
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from reidloop_engine.data.generated import GeneratedSite
from tests.support.browser import drop, overflows, press, serious_findings
from tests.support.learning import add_version
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow
CAMERAS = ("gate", "hall", "yard")


@pytest.fixture(scope="module")
def service(service):
    """Guest N was seen by camera N, on day N + 1."""
    add_version(service.context)
    service.client.put_gallery("g", keep_images=True, group_people=True)
    for number, camera in enumerate(CAMERAS):
        labels = {
            "person_id": f"guest-{number}",
            "captured_at": datetime(2026, 3, 1 + number, 12, tzinfo=UTC),
        }
        service.client.enrol("g", GeneratedSite(3).photo(number), camera=camera, **labels)
    service.client.put_gallery("other")
    service.client.enrol("other", GeneratedSite(3).photo(5), camera="roof")
    wait_for(lambda: not service.client.count_ungrouped("g"), "the worker to group the items")
    return service


def stored(page):
    return json.dumps(page.evaluate("[history.state, location.href, {...sessionStorage}, {...localStorage}]"))


def test_a_search_keeps_its_filters_and_comes_back(page, photo):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto("/ui/search?gallery=other")
    page.locator("summary", has_text="Filters").click()
    page.get_by_label("roof").check()
    page.get_by_label("Gallery").select_option("g")
    expect(page.locator("#cameras .tick")).to_have_text(CAMERAS)
    for camera in ("gate", "hall"):
        page.get_by_label(camera).check()
    names, of_photo = page.locator(".match strong"), ["guest-1", "guest-0"]
    drop(page, page.locator(".drop-zone"), photo(1))
    expect(names).to_have_text(of_photo)
    expect(names.first).to_be_in_viewport()
    assert (serious_findings(page), overflows(page)) == ([], False)

    page.get_by_role("link", name="Search from item").last.click()
    expect(names).to_have_text(["guest-0", "guest-1"])
    page.go_back()
    expect(names).to_have_text(of_photo)
    expect(page.locator(".chosen")).to_contain_text("1.jpg")

    page.goto("/ui/jobs")
    page.go_back()
    expect(names).to_have_text(of_photo)
    expect(page.locator(".in-force")).to_have_text("Cameras")
    expect(page.locator(".chosen")).to_be_empty()
    assert [word for word in ("guest", "image", "blob:", ".jpg") if word in stored(page)] == []


def test_a_person_id_is_kept_by_the_open_page_alone(page):
    page.goto("/ui/galleries/g/items")
    for camera in ("hall", "yard"):
        page.get_by_label(camera).check()
    press(page, "Filter")
    names = page.locator(".match strong")
    expect(names).to_have_text(["guest-1", "guest-2"])
    page.get_by_role("link", name="Search from item").last.click()
    expect(page.locator("#matches .match strong")).to_have_text(["guest-2", "guest-1"])

    page.locator("summary", has_text="Filters").click()
    page.get_by_label("Person id").fill("guest-1")
    press(page, "Search")
    expect(names).to_have_text(["guest-1"])
    page.get_by_role("link", name="Search from item").click()
    expect(page.locator(".match b")).to_have_text(["1.000"])
    page.go_back()
    expect(page.get_by_text("As your earlier search ranked them")).to_be_visible()
    expect(page.get_by_label("Person id")).to_have_value("guest-1")
    assert "guest" not in stored(page)
    page.reload()
    expect(page.get_by_text("Enter the person id again")).to_be_visible()
    expect(names).to_have_count(0)


def test_people_come_back_with_their_range_until_it_is_cleared(page):
    page.goto("/ui/galleries/g/people")
    count, since = page.locator("#people dd").first, page.get_by_label("Seen from")
    since.fill("2026-03-02T00:00")
    for camera in ("gate", "yard"):
        page.get_by_label(camera).check()
    press(page, "Count")
    expect(count).to_have_text("1")
    for go_back in (page.go_back, page.get_by_role("link", name="People of g").click):
        page.locator(".match strong a").click()
        expect(page.locator(".lanes dt")).to_have_text(["yard"])
        page.wait_for_load_state()
        go_back()
        expect(since).to_have_value("2026-03-02T00:00")
        expect(count).to_have_text("1")

    page.get_by_label("yard").uncheck()
    press(page, "Count")
    page.get_by_role("link", name="Clear the filters").click()
    expect(count).to_have_text("3")
    expect(since).to_have_value("")
