"""Video and tracks on the pages."""

from sqlalchemy import update

from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Stage
from tests.support.files import picture, zipped
from tests.support.jobs import work
from tests.support.learning import add_version
from tests.support.modes import embedded_only
from tests.support.pages import table_rows, words
from tests.support.video import Scene


def sent(context, visitor, address, files):
    assert visitor.get(address).status_code == 204
    page = visitor.post(address, content=zipped(files)).headers["hx-redirect"]
    return page, get_job(context, page.rpartition("/")[2])


@embedded_only
def test_a_jobs_page_follows_each_video_and_names_those_that_gave_nothing(context, sign_in):
    visitor, footage = (
        sign_in(),
        Scene(people=6, frames=64).footage("gate", "lobby")
        | {"<b>.mp4": b"no video", "<b>.txt": b"1,1,1,1,9,9,1"},
    )
    page, job = sent(context, visitor, "/ui/uploads?name=a", footage)
    work(context, job, until="style")
    with context.db.write() as session:
        session.execute(update(Stage).where(Stage.state != "succeeded").values(expected_seconds=600))
    shown = visitor.get(page)
    assert "The job has about 60 min left" in words(shown)
    assert table_rows(shown, "Stages")[1].endswith("3 of 3 videos")
    videos = {row.split()[0]: row for row in table_rows(shown, "Videos")}
    assert (videos.keys(), "Tracks 6" in videos["gate.mp4"]) == ({"gate.mp4", "lobby.mp4", "<b>.mp4"}, True)
    assert visitor.get("/ui/jobs").text.count('title="cut:') == 1
    for shown in map(visitor.get, (page, "/ui/sites/a")):
        assert "Tracks 12 People with ids 0 Cameras 2" in words(shown)
        assert table_rows(shown, "Rejected files")[0].startswith("<b>.mp4")


@embedded_only
def test_a_pattern_says_how_an_import_is_read_and_the_report_shows_it(api, context, sign_in):
    add_version(context)
    api.put("/v1/galleries/g")
    visitor, address = sign_in(), "/ui/galleries/g/imports?pattern="
    assert visitor.get(address + "{nobody}/*").status_code == 422
    page, job = sent(context, visitor, address + "{camera}/{person}/*", {"gate/ann/1.jpg": picture()})
    work(context, job)
    assert table_rows(visitor.get(page), "How paths were read")[0].startswith("gate/ann/1.jpg ann gate")


@embedded_only
def test_an_imports_report_shows_the_camera_and_start_of_a_recording(api, context, sign_in):
    add_version(context)
    api.put("/v1/galleries/g")
    visitor, address = sign_in(), "/ui/galleries/g/imports?pattern=&timezone=Asia/Tokyo&frame_rate="
    assert 'name="timezone"' in visitor.get("/ui/galleries/g").text
    page, job = sent(context, visitor, address, Scene(people=1).footage("ch01_20260301_143000"))
    work(context, job)
    rows = table_rows(visitor.get(page), "How recordings were read")
    assert rows == ["ch01_20260301_143000 ch01 2026-03-01 14:30:00+09:00"]


@embedded_only
def test_a_track_is_enrolled_relabelled_and_searched_from(api, context, sign_in):
    add_version(context)
    api.put("/v1/galleries/g")
    visitor, own = sign_in(), "/ui/galleries/g"
    form = {"track_id": "t7", "camera": "gate", "metadata": '{"clip": "<b>.mp4"}'}
    files = [("images", picture(seed)) for seed in range(2)]
    assert "1 track enrolled" in words(visitor.post(f"{own}/items", files=files, data=form))
    (item,) = api.get("/v1/galleries/g/items").json()["items"]
    assert 'value="gate"' in visitor.get(f"{own}/items/{item['id']}/labels").text
    visitor.post(f"{own}/items/{item['id']}/labels", data={"person_id": "Ann", "track_id": "t7"})
    assert api.get("/v1/galleries/g/items").json()["items"] == [item | {"person_id": "Ann", "camera": None}]

    assert 'name="item_id"' in visitor.get(f"/ui/search?gallery=g&item={item['id']}").text
    for page in (visitor.get(f"{own}/items"), visitor.post(f"{own}/search", data={"item_id": item["id"]})):
        assert ("Track t7" in page.text, "&lt;b&gt;.mp4" in page.text) == (True, True)
        assert f"Search from item {item['id']}" in page.text
