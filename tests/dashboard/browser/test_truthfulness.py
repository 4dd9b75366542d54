"""A page may be left open, a request may fail, and what the page then says must still be true."""

import tarfile

import pytest
from playwright.sync_api import expect

from tests.support.browser import confirm, drop, expect_job, expect_refusal, press, serious_findings
from tests.support.learning import add_version

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(service):
    add_version(service.context)
    return service


@pytest.fixture
def not_a_photo(tmp_path):
    (path := tmp_path / "text.jpg").write_text("no image")
    return path


def test_no_answer_stays_beside_a_new_question(page, service, photo, not_a_photo):
    for name in ("first", "second"):
        service.client.put_gallery(name)
    service.client.enrol("first", photo(0), person_id="ann", camera="gate")
    page.goto("/ui/search?gallery=first")
    matches, zone, filters = page.locator(".match"), page.locator(".drop-zone"), page.locator("summary")

    def answered():
        drop(page, zone, photo(1))
        drop(page, zone, photo(0))
        expect(matches).to_contain_text("Match")

    answered()
    page.get_by_label("Gallery").select_option("second")
    expect(matches).to_have_count(0)
    page.get_by_label("Gallery").select_option("first")
    answered()
    drop(page, zone, not_a_photo)
    expect_refusal(page, "text.jpg", 422)
    expect(matches).to_have_count(0)

    answered()
    filters.click()
    page.get_by_label("Results").fill("0")
    page.get_by_label("gate").check()
    filters.click()
    assert filters.inner_text() == "Filters Results, Cameras"
    drop(page, zone, photo(1))
    expect(page.get_by_label("Results")).to_be_focused()
    expect(matches).to_have_count(0)

    page.goto("/ui/galleries/first")
    page.get_by_text("Find the person by photo").click()
    drop(page, page.locator("details .drop-zone"), photo(0))
    expect(matches).to_contain_text("ann")
    drop(page, page.locator("details .drop-zone"), not_a_photo)
    expect_refusal(page, "text.jpg", 422)
    expect(page.locator("#candidates button")).to_have_count(0)


def test_a_gallerys_page_that_was_left_open(page, service, photo, not_a_photo):
    service.client.put_gallery("hall", keep_images=True)
    page.goto("/ui/galleries/hall")
    zone, done = page.locator(".drop-zone").first, page.get_by_text("1 image enrolled")

    page.route("**/items", lambda route: (route.fetch(), route.abort()), times=1)  # the reply is lost
    drop(page, zone, photo(0))
    press(page, "Enrol")
    expect(page.get_by_text("The service does not answer")).to_be_visible()
    page.faults.clear()
    press(page, "Enrol")
    expect(done).to_be_visible()
    expect(page.locator(".stat dd").first).to_have_text("1")
    drop(page, zone, not_a_photo)
    press(page, "Enrol")
    expect_refusal(page, "text.jpg", 422)
    expect(done).to_have_count(0)

    press(page, "Options…")
    page.get_by_label("Keep the images").uncheck()
    service.client.put_gallery("hall", retention_days=30)
    press(page, "Continue")
    with page.expect_navigation():
        confirm(page, "This deletes 1 kept image", "Change and delete")
    gallery = service.client.gallery("hall")
    assert (gallery["keep_images"], gallery["retention_days"]) == (False, 30)

    service.client.enrol("hall", [photo(1), photo(2)])
    press(page, "Delete gallery…")
    expect(page.get_by_role("dialog")).to_contain_text("This deletes 3 items")


def test_loose_files_and_folders_are_packed_and_name_their_site(page, service, tmp_path):
    # Around 100 bytes, the length of a path's record gains a digit.
    files = {f"{'é' * 43}{'x' * extra}.txt": bytes(511 + extra) for extra in range(4)}
    (folder := tmp_path / "harbour").mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for name in ("north.zip", "south.tar.gz"):
        (tmp_path / name).write_text("never sent")
    page.goto("/ui/sites")
    zone, name = page.locator(".drop-zone"), page.locator("[name=name]")
    for chosen, suggested in (("north.zip", "north"), ("south.tar.gz", "south")):
        drop(page, zone, tmp_path / chosen)
        expect(name).to_have_value(suggested)
    page.get_by_label("Choose a folder").set_input_files(folder)
    expect(name).to_have_value("harbour")
    name.fill("typed")
    drop(page, zone, tmp_path / "north.zip", tmp_path / "south.tar.gz")
    press(page, "Upload and learn")
    expect(page.get_by_text("Send north.zip by itself")).to_be_visible()

    page.get_by_label("Choose a folder").set_input_files(folder)
    press(page, "Upload and learn")
    expect_job(page, "Failed")
    expect(page.get_by_role("heading", level=1)).to_have_text("Update of typed")
    [key] = [key for key in service.objects() if key.endswith("/archive")]
    with service.context.store.open(key) as file, tarfile.open(fileobj=file) as tar:
        sent = {member.name: tar.extractfile(member).read() for member in tar}
    assert sent == {f"harbour/{name}": content for name, content in files.items()}


def test_a_download_after_the_session_has_ended_leads_to_signing_in_and_back(page, service):
    page.goto("/ui/models/1")
    page.context.clear_cookies()
    page.on("download", lambda download: page.faults.append(download.suggested_filename))
    page.get_by_role("link", name="safetensors").click()
    page.get_by_label("API key").fill(service.environment["REIDLOOP_ADMIN_KEY"])
    page.keyboard.press("Enter")
    page.wait_for_url("/ui/models/1")


def test_every_candidate_can_be_seen_and_erased_with_one_receipt(page, service, photo):
    service.client.put_gallery("crowd")
    service.client.enrol("crowd", [photo(0)] * 48)
    service.client.enrol("crowd", [photo(0), photo(1)], person_id="ann")
    service.client.enrol("crowd", photo(2), person_id="bea")
    page.goto("/ui/galleries/crowd")
    page.get_by_text("Find the person by photo").click()
    drop(page, page.locator("details .drop-zone"), photo(0))
    expect(page.get_by_text("More of them match than are shown")).to_be_visible()
    press(page, "Show more")
    expect(page.get_by_text("All 51 candidates")).to_be_visible()
    press(page, "Erase what is ticked…")
    expect(page.get_by_text("Tick what is to be erased first")).to_be_visible()
    press(page, "Tick all matches")
    page.locator("[name=person_ids][value=bea]").uncheck()  # the untrained network takes everyone for a match
    assert serious_findings(page) == []
    press(page, "Erase what is ticked…")
    expect(page.get_by_role("dialog")).to_contain_text("Erase ann and 48 items from crowd?")
    confirm(page, "50 items", "Erase for good")
    expect_job(page, "Succeeded")
    assert [item["person_id"] for item in service.client.items("crowd")] == ["bea"]
    page.goto("/ui/erasures")
    expect(page.get_by_role("link", name="Receipt")).to_have_count(1)
