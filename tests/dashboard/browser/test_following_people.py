"""Counting, following and correcting a gallery's people."""

import pytest
from playwright.sync_api import expect

from tests.api.test_people import NAME, enrol, track
from tests.support.browser import serious_findings
from tests.support.learning import add_version
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


def test_people_are_counted_merged_and_split(page, service):
    add_version(service.context)
    service.client.put_gallery(NAME, group_people=True)
    items = enrol(service.client, track(0, "gate", 0), track(0, "hall", 4), track(1, "yard", 20))
    wait_for(lambda: not service.client.count_ungrouped(NAME), "the worker to group the items")

    page.goto("/ui/galleries")
    page.get_by_role("link", name=NAME).click()
    page.get_by_role("link", name="People").click()
    page.get_by_label("Seen from").fill("2026-03-01T12:10")
    page.get_by_role("button", name="Count").click()
    expect(page.locator("#people dd")).to_have_text("1")
    page.get_by_label("Seen from").fill("")
    page.get_by_role("button", name="Count").click()
    expect(page.locator("#people dd")).to_have_text("2")
    assert serious_findings(page) == []

    for tick in page.locator("#people").get_by_role("checkbox").all():
        tick.check()
    page.get_by_role("button", name="Merge the ticked").click()
    expect(page.get_by_role("dialog")).to_contain_text("will have 3 sightings")
    assert serious_findings(page) == []
    page.get_by_role("dialog").get_by_role("button", name="Merge").click()
    expect(page.locator(".lanes dt")).to_have_text(["gate", "hall", "yard"])
    assert serious_findings(page) == []
    page.get_by_label(f"Item {items[1]}").check()
    page.get_by_role("button", name="Split the ticked").click()
    expect(page.locator(".lanes dt")).to_have_text(["hall"])
