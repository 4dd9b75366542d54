"""Choosing the person in a frame, and reading the results in local time. It needs no worker."""

from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from benchmarks.interfaces.browser import chromium
from reidloop import Client
from tests.support.browser import expect_refusal, press, serious_findings, watch
from tests.support.deployment import KEY
from tests.support.learning import add_version
from tests.support.modes import embedded_only
from tests.support.scenes import LEFT, RIGHT, frame, stand_in_for_detector

pytestmark = [pytest.mark.slow, embedded_only]
SUMMER = datetime(2026, 7, 1, 13, 32, 5, tzinfo=UTC)


@pytest.fixture
def client(api, context, monkeypatch):
    add_version(context)
    stand_in_for_detector(monkeypatch)
    with Client(str(api.base_url), KEY) as client:
        yield client


@pytest.fixture
def page(api, client):
    address = str(api.base_url)
    options = {"base_url": address, "timezone_id": "Europe/London", "locale": "en-GB"}
    with chromium() as browser, browser.new_page(viewport={"width": 1000, "height": 500}, **options) as page:
        page.set_default_timeout(120_000)
        page.request.get(urlsplit(client.sign_in_link()).path, max_redirects=0)
        page.faults = watch(page, address)
        yield page
        assert page.faults == []


def test_a_person_is_clicked_or_drawn_round_and_found_at_a_local_time(page, client):
    photo = {"name": "frame.png", "mimeType": "image/png", "buffer": frame(LEFT, RIGHT)}
    client.put_gallery("g")
    client.enrol("g", photo["buffer"], box=LEFT, person_id="red", captured_at=SUMMER.replace(hour=14))

    page.goto("/ui/galleries/g")
    page.locator("[name=images]").set_input_files(photo)
    page.get_by_label("Person id", exact=True).fill("green")
    page.get_by_label("Captured, in Europe/London").fill("2026-07-01T14:32")
    press(page, "Enrol")
    press(page.get_by_role("dialog"), "Person 2 from the left")
    expect(page.locator("#enrolled")).to_contain_text("The person in the box 412,180,44,121 was used")
    assert "422" in page.faults.pop()
    assert next(client.items("g", person_id="green"))["captured_at"] == "2026-07-01T13:32:00Z"

    page.goto("/ui/search?gallery=g")
    page.locator("[name=image]").set_input_files(photo)
    expect(page.get_by_role("dialog")).to_contain_text("several people")
    assert serious_findings(page) == []
    press(page.get_by_role("dialog"), "Person 2 from the left")
    best = page.locator("#matches li").first
    expect(best).to_contain_text("green")
    expect(best).to_contain_text("2026-07-01 14:32:00 BST")
    assert "422" in page.faults.pop()

    press(page, "Choose the person…")
    shown = page.get_by_alt_text("The photo")
    expect(shown).to_be_visible()
    area = shown.bounding_box()
    scale = area["width"] / 640
    assert scale < 0.9
    page.mouse.move(area["x"] + 110 * scale, area["y"] + 130 * scale)  # within the other person's own box
    page.mouse.down()
    page.mouse.move(area["x"] + 150 * scale, area["y"] + 270 * scale, steps=3)
    page.mouse.up()
    expect(best).to_contain_text("red")
    drawn = [*map(int, page.locator("[name=box]").input_value().split(","))]
    assert drawn == pytest.approx([110, 130, 40, 140], abs=3)

    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Captured before").fill("2026-07-01T15:00")
    press(page, "Search")
    expect(page.locator("#matches li strong")).to_have_text(["green"])
    page.reload()
    expect(page.get_by_label("Captured before")).to_have_value("2026-07-01T15:00")
    expect(best).to_contain_text("green")

    page.locator("[name=image]").set_input_files(photo | {"buffer": frame()})
    expect(page.get_by_role("dialog")).to_contain_text("found nobody")
    press(page.get_by_role("dialog"), "Go back")
    expect_refusal(page, "found nobody", 422)
