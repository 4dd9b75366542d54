"""The images that look mislabelled, from training to erasure."""

from typer.testing import CliRunner

from reidloop.cli.main import app
from reidloop_services.erased.personal_data import Mentions
from reidloop_services.jobs.service import get_job
from tests.support.deployment import KEY
from tests.support.jobs import work
from tests.support.learning import footage, go_live, start
from tests.support.modes import embedded_only
from tests.support.traces import traces


@embedded_only
def test_a_mislabelled_image_is_listed_by_path_until_its_person_is_erased(api, context):
    # The tiny model can hardly tell people apart, so each person has one photo, four times.
    drawn = footage("a")
    files = {name: drawn[f"{name.split('/')[0]}/camera-0/0.jpg"] for name in drawn}
    path = "a-person-05/camera-0/Ann-Example.jpg"
    files[path] = files["a-person-03/camera-0/0.jpg"]
    go_live(context, start(context, "a", files))

    site = api.get("/v1/domains/a").json()
    review = site["uploads"][0]["label_review"]
    assert review["checked"] == review["images"] == 41
    worst = review["suspects"][0]
    assert (worst["path"], worst["person_id"], worst["nearest_person_id"]) == (
        path,
        "a-person-05",
        "a-person-03",
    )
    environment = {"REIDLOOP_URL": str(api.base_url), "REIDLOOP_API_KEY": KEY}
    assert path in CliRunner().invoke(app, ["domains", "mislabelled", "a"], env=environment).stdout
    inventory = {one["kind"]: one["count"] for one in api.get("/v1/inventory").json()["items"]}
    assert inventory["suspect_labels"] == len(review["suspects"])
    assert any(path in warning for warning in site["report"]["warnings"]), "ingest saw the copy"

    erasure = api.post("/v1/erasures", json={"domain": "a", "person_id": "a-person-03"}).json()["job"]
    assert work(context, get_job(context, erasure["id"])).state == "succeeded"
    assert not traces(context, "Ann-Example", "a-person-03")


def test_an_erasure_finds_a_suspect_by_its_label_its_likeness_or_its_path():
    suspects = [
        {"path": path, "person_id": person, "nearest_person_id": nearest}
        for path, person, nearest in [
            ("x.jpg", "7", "8"),
            ("y.jpg", "8", "7"),
            ("7/z.jpg", "8", "9"),
            ("7.jpg", "8", "77"),
        ]
    ]
    assert Mentions({"7"}).out_of_review({"suspects": suspects}) == {"suspects": suspects[3:]}
