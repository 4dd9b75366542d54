"""From tracks to reviewed links, by keyboard."""

import pytest
from playwright.sync_api import expect

from reidloop_engine.data.generated import GeneratedSite
from tests.support.browser import expect_job, overflows, press, serious_findings
from tests.support.deployment import TINY

pytestmark = pytest.mark.slow


def test_links_are_answered_by_keyboard_and_the_upload_is_learned_again(page, service, tmp_path):
    GeneratedSite(1, people=12, shots=2).write_tracks(tmp_path / "harbour")
    page.goto("/ui/sites")
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "harbour")
    page.locator("summary", has_text="Options").click()
    page.get_by_role("combobox", name="Recipe").select_option("quick")
    page.get_by_label("Recipe overrides").fill("\n".join(f"{field}={value}" for field, value in TINY.items()))
    page.get_by_label("Hold the version").check()
    press(page, "Upload and learn")
    expect_job(page, "Succeeded")
    expect(page.get_by_text("These people are model-labelled")).to_be_visible()
    recipe = page.get_by_text("The recipe is quick with").inner_text()
    page.route("**/images/0?*", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Review the links").click()
    expect(page.get_by_text("Some crops did not load")).to_be_visible()
    page.faults.clear()
    same = page.get_by_role("button", name="Same person")
    expect(same).to_be_disabled()
    page.keyboard.press("s")
    same.click(force=True)
    with page.expect_navigation():
        page.get_by_role("link", name="Load them again").click()
    assert service.client.link_summary("harbour")["answered"] == 0

    links = list(service.client.links("harbour"))
    answered, precision = (page.locator(".stat").nth(place) for place in range(2))
    for key, next_link in (("s", 1), ("s", 2), ("z", 1), ("D", 2), ("n", 3)):
        expect(same).to_be_enabled()
        page.keyboard.press(key)
        expect(answered).to_contain_text(f"{next_link} of {len(links)}")
        expect(page.locator("figcaption small")).to_have_text(
            [f"Track {one['track']}" for one in links[next_link]["tracks"]]
        )
    assert [link["answer"] for link in service.client.links("harbour")][:4] == [
        "same",
        "different",
        "unsure",
        None,
    ]
    expect(precision).to_contain_text("by the random sample alone")
    with page.expect_navigation():
        page.get_by_role("link", name="Random sample").click()
    for key, count in (("s", 4), ("d", 5)):
        expect(same).to_be_enabled()
        page.keyboard.press(key)
        expect(answered).to_contain_text(f"{count} of {len(links)}")
    expect(precision).to_contain_text("50%Between 9 and 91% with 95% confidence, from 2 answers")
    page.set_viewport_size({"width": 360, "height": 800})
    assert (serious_findings(page), overflows(page)) == ([], False)

    page.get_by_label("to review its links too").check()
    press(page, "Learn again")
    expect(page.get_by_text("The recipe is")).to_have_text(recipe)
    service.finish(service.client.cancel(page.url.rpartition("/")[2]))
