"""What a page announces follows the state as it is now."""

import ast
import re
from pathlib import Path

import pytest

import reidloop_services
from reidloop_engine.errors import DataError
from reidloop_services.imports.job import start_import
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Job
from reidloop_services.models.tables import Version
from reidloop_services.ops.notices import pending_decisions
from reidloop_services.updates.promotion import promote
from tests.dashboard.test_status import change
from tests.support.files import picture, zipped
from tests.support.history import write_history
from tests.support.jobs import accept, claim, work
from tests.support.learning import add_version
from tests.support.modes import both_modes, embedded_only
from tests.support.pages import words


@both_modes
def test_a_failure_leaves_the_overview_once_it_is_made_good(api, context):
    add_version(context)
    accept(context, "a")
    for name in ("g", "other"):
        api.put(f"/v1/galleries/{name}")

    def ended(path, state, stage="any"):
        job_id = api.post(f"/v1/{path}", content=zipped({"1.jpg": b"no"})).json()["job"]["id"]
        error = {"code": "code", "detail": "detail", "stage": stage} if state == "failed" else None
        change(context, Job, Job.id == job_id, state=state, error=error, finished_at=Job.created_at)
        return job_id

    def waiting():
        return [job.id for job in pending_decisions(context).failed_jobs]

    unpurged = ended("domains/a/updates", "failed", "purge")
    update, imported = ended("domains/a/updates", "failed"), ended("galleries/g/imports", "failed")
    for unrelated in ("domains/a/updates?train=false", "galleries/other/imports"):
        ended(unrelated, "succeeded")
    assert waiting() == [imported, update, unpurged]
    for correction in ("domains/a/updates", "galleries/g/imports"):
        ended(correction, "succeeded")
    assert waiting() == [unpurged]


@embedded_only
def test_a_version_that_went_live_against_the_gate_can_be_rolled_back_to(context, sign_in):
    write_history(context, 3, 3)
    held = {"passed": False, "checks": [{"passed": False, "reason": "Too low."}]}
    change(context, Job, state="succeeded", error=None, upload_id=None)
    change(context, Job, Job.id == "job2", result={"model_version": 2, "promoted": False, "gate": held})
    change(context, Version, Version.version == 2, gate=held, went_live_at=None)
    visitor = sign_in()
    assert re.search("Held .* Promote…", words(visitor.get("/ui/models/2")))
    assert "The gate held version 2" in words(visitor.get("/ui/jobs/job2"))
    for number in (2, 3):
        work(context, promote(context, number))
    page = words(visitor.get("/ui/models/2"))
    assert re.search("Was live .* Roll back…", page)
    assert "Held" not in page
    assert "went live against the gate, and has since been replaced" in words(visitor.get("/ui/jobs/job2"))
    assert "Version 3 is live already" in words(visitor.get("/ui/models/3/promote"))


@embedded_only
def test_a_version_that_is_held_on_request_is_not_blamed_on_the_gate(context, sign_in):
    write_history(context, 2, 2)
    change(context, Job, state="succeeded", error=None, result={"model_version": 2, "promoted": False})
    change(context, Version, Version.version == 2, live=False, went_live_at=None)
    visitor = sign_in()
    for page in ("/", "/ui/jobs/job2"):
        assert "Version 2 is held, as was asked" in words(visitor.get(page))


@embedded_only
def test_a_version_shows_its_overrides_and_an_upload_those_that_it_inherits(api, context, sign_in):
    add_version(context)
    visitor, job = sign_in(), accept(context, "a")
    assert "train.steps=1" in api.get("/v1/models/1").json()["overrides"]
    assert re.search("quick with .*train.steps=1", words(visitor.get("/ui/models/1")))
    for page in ("/ui/sites", "/ui/sites/a", f"/ui/jobs/{job.id}"):
        shown = words(visitor.get(page))
        assert ("quick with network.transformer_blocks=2" in shown, "train.steps=1" in shown) == (True, False)


@embedded_only
def test_a_broken_archive_keeps_its_cause_when_its_name_is_used_again(api, context, sign_in):
    broken = accept(context, "a")
    scheduler.report_failure(context, claim(context, broken, "ingest"), "unusable_upload", "ann/1.jpg is cut")
    accept(context, "a")
    page = words(sign_in().get(f"/ui/jobs/{broken.id}"))
    assert ("ann/1.jpg is cut" in page, "Retry" in page) == (True, False)
    api.post("/v1/erasures", json={"domain": "a", "person_id": "ann"}).raise_for_status()
    assert "ann" not in get_job(context, broken.id).error.detail


@embedded_only
def test_a_failed_import_shows_the_report_that_it_points_to(api, context, sign_in):
    add_version(context)
    api.put("/v1/galleries/g")
    job = start_import(context, "g", iter([zipped({"x.jpg": picture(), "y.jpg": b"no", "z.jpg": b"no"})]))
    with pytest.raises(DataError, match="the report lists"):
        work(context, job)
    page = words(sign_in().get(f"/ui/jobs/{job.id}"))
    assert ("2 files rejected" in page, "z.jpg" in page, "images enrolled" in page) == (True, True, False)


def test_no_error_that_a_page_may_show_speaks_of_routes():
    """Pages send no transfers."""
    jargon, found = re.compile(r"\b(GET|PUT|POST|DELETE)\b|/v1/|/updates|\b(no|[Tt]he) domain\b"), []
    for path in Path(reidloop_services.__file__).parent.rglob("*.py"):
        raised = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Raise))
        texts = (
            str(part.value) for node in raised for part in ast.walk(node) if isinstance(part, ast.Constant)
        )
        found += [text for text in texts if jargon.search(text) and path.stem != "transfers"]
    assert found == []
