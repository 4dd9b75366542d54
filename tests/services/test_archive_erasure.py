"""Erasing from retained archives that ingest read in part, or not at all."""

import pytest

from reidloop_services.core.errors import ConflictError
from reidloop_services.erased.personal_data import Mentions
from reidloop_services.ops.job_control import cancel_job
from reidloop_services.privacy import erasure
from reidloop_services.privacy.inventory import take_inventory
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.updates.submit import update_domain
from reidloop_services.updates.views import get_domain
from tests.support.files import picture, pictures
from tests.support.jobs import work
from tests.support.learning import footage, photos_of, start
from tests.support.traces import traces


def erase(context, person_id):
    return work(context, erasure.erase(context, ErasureRequest(domain="a", person_id=person_id)))


def ingested(context, files):
    job = start(context, "a", files)
    work(context, job, until="style")
    cancel_job(context, job.id)


@pytest.mark.parametrize("layout", ["market", "manifest"])
def test_a_wrong_layout_neither_hides_a_person_nor_costs_the_archive(context, layout):
    files = footage("a")
    assert work(context, start(context, "a", files, layout=layout)).state == "failed"

    assert erase(context, "nobody").error.code == "person_not_found"
    assert erase(context, "a-person-03").result["removed"]["upload_images"] == 4
    assert not traces(context, *photos_of(files, "a-person-03"))
    assert len(traces(context, *photos_of(files, "a-person-04"))) == 4
    with pytest.raises(ConflictError, match="as an update"):
        start(context, "a", files)


def test_a_photo_that_the_layout_rejected_is_erased_too(context):
    ingested(context, footage("a") | {"zed-person/0.jpg": picture(99)})
    assert erase(context, "zed-person").result["removed"]["upload_images"] == 1
    assert not traces(context, picture(99), "zed-person")


def test_a_person_known_only_by_a_damaged_file_is_erased(context):
    files = pictures(f"{person:04d}_c{camera}s1_0_00.jpg" for person in range(1, 13) for camera in (1, 2))
    damaged = picture(99)[:-300]
    ingested(context, files | {"0099_c1s1_0_00.jpg": damaged})
    assert erase(context, "0099").result["removed"]["upload_images"] == 1
    assert not traces(context, damaged, "0099_c1s1")


def test_a_short_id_takes_only_its_own_files_out_of_a_report():
    paths = ["1/c2/x.jpg", "12/c2/x.jpg", "5/c1/1.jpg"]
    report = Mentions("1").out_of_report({"rejected": [{"path": path} for path in paths]})
    assert [entry["path"] for entry in report["rejected"]] == paths[1:]


def test_the_inventory_counts_a_pack_whose_report_a_later_ingest_replaced(context):
    ingested(context, footage("a"))
    work(context, update_domain(context, "a", UpdateOptions(layout="market"), iter([])))
    assert get_domain(context, "a").uploads[0].report.splits.train == 0
    assert [one.count for one in take_inventory(context).items if one.kind == "training_images"] == [40]
