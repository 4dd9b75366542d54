from datetime import timedelta

import pytest
from sqlalchemy import update

from reidloop_services.core.db.base import now
from reidloop_services.core.errors import ConflictError
from reidloop_services.core.objects import MARKER, empty_trash
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.job_control import cancel_job, retry_job
from reidloop_services.privacy.erasure import delete_domain
from reidloop_services.privacy.orphans import remove_orphans
from reidloop_services.sites.tables import Upload
from reidloop_services.updates.stages.ingest import run_ingest
from reidloop_services.updates.stages.purge import expire_uploads
from reidloop_services.updates.views import get_domain
from tests.support.deployment import stored_keys
from tests.support.files import person_folders
from tests.support.jobs import accept, claim
from tests.support.modes import both_modes


def names(context):
    return sorted(key.rpartition("/")[2] for key in stored_keys(context))


def sweep(context):
    expire_uploads(context)
    empty_trash(context)


@pytest.mark.parametrize(("keep", "left"), [(True, ["evaluation.zip"]), (False, [])])
@both_modes
def test_a_stopped_jobs_upload_goes_at_its_deadline(context, keep, left):
    job = accept(context, "a", keep_evaluation_set=keep)
    run_ingest(Attempt(context, claim(context, job, "ingest")))
    cancel_job(context, job.id)
    sweep(context)
    assert names(context) == ["archive", "evaluation.zip", "train.zip"]

    with context.db.write() as session:
        session.execute(update(Upload).values(retained_until=now() - timedelta(seconds=1)))
    retry_job(context, job.id)
    sweep(context)
    assert "archive" in names(context), "a job is still working on it"

    cancel_job(context, job.id)
    sweep(context)
    assert names(context) == left
    assert get_domain(context, "a").uploads[0].purged_at
    with pytest.raises(ConflictError, match="Upload the site again"):
        retry_job(context, job.id)


@both_modes
def test_deleting_a_domain_stops_its_job_and_leaves_no_id_on_disk(context):
    files = {f"Ann-Example-{path}": image for path, image in person_folders().items()}
    job = accept(context, "a", files)
    run_ingest(Attempt(context, claim(context, job, "ingest")))
    running = Attempt(context, claim(context, job, "style"))

    def on_disk():
        return any(
            b"Ann-Example" in path.read_bytes() for path in context.settings.home.rglob("*") if path.is_file()
        )

    assert on_disk() == context.db.is_sqlite
    delete_domain(context, "a")
    empty_trash(context)

    assert get_job(context, job.id).state == "cancelled"
    with pytest.raises(LeaseLostError), running.finish():
        pass
    assert names(context) == []
    assert not on_disk()


@both_modes
def test_an_orphan_goes_at_its_second_sighting_and_nothing_else_does(context):
    job = accept(context, "a")
    running = Attempt(context, claim(context, job, "ingest"))
    for key in (
        running.key("models/", "unpublished"),
        "models/lost/orphan",
        "models/lost/growing",
        "other/data",
    ):
        context.store.put_bytes(key, b"x")

    suspects = remove_orphans(context, set())
    assert names(context) == ["archive", "growing", "orphan", "unpublished"]
    context.store.put_bytes("models/lost/growing", b"xx")
    remove_orphans(context, suspects)

    assert names(context) == ["archive", "growing", "unpublished"]
    assert context.store.get("other/data") == b"x"


def test_another_databases_store_is_left_alone(context):
    context.store.put_bytes("models/theirs", b"x")
    suspects = remove_orphans(context, set())
    context.store.put_bytes(MARKER, b"another installation")
    try:
        remove_orphans(context, suspects)
    finally:
        context.store.delete([MARKER])
    assert names(context) == ["theirs"]
