import pytest
from playwright.sync_api import expect

from tests.support.browser import confirm, overflows, press
from tests.support.learning import add_version

pytestmark = pytest.mark.slow


def test_a_track_is_relabelled_and_then_searched_from(page, service, photo):
    add_version(service.context)
    service.client.put_gallery("g", keep_images=True)
    service.client.enrol("g", [photo(1), photo(2)], camera="gate", track_id="41", metadata={"clip": "x" * 90})
    page.goto("/ui/galleries/g/items")
    press(page, "Relabel…")
    page.get_by_role("dialog").get_by_label("Person id").fill("Ann")
    confirm(page, "Relabel item", "Save")
    expect(page.locator("#items")).to_contain_text("Ann")
    expect(page.get_by_role("dialog")).to_have_count(0)

    page.get_by_role("link", name="Search from item").click()
    expect(page.locator("#matches")).to_contain_text("Track 41")
    assert not overflows(page)
