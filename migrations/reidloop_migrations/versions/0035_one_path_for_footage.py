"""An import has an upload, as an update has, and what earlier releases left half done is brought forward."""

import os
import re
import unicodedata
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op

from reidloop_services.core.errors import ConflictError

revision = "0035"
down_revision = "0034"

WIDE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
DONE = ("succeeded", "skipped")
BEGUN, QUEUED = "begun-by-0.1", "queued-by-0.1"  # the layouts with which revision 0010 marked jobs


def _table(name: str, plain: str, json: str = "", times: str = "") -> sa.TableClause:
    return sa.table(
        name,
        *map(sa.column, plain.split()),
        *(sa.column(one, sa.JSON(none_as_null=True)) for one in json.split()),
        *(sa.column(one, sa.DateTime(timezone=True)) for one in times.split()),
    )


JOBS = _table("jobs", "id kind state upload_id gallery_id", "request plan", "created_at")
STAGES = _table(
    "stages",
    "id job_id position name queue state attempt crashes progress expected_seconds "
    "sent_at not_before lease_until finished_at",
    "details output",
)
ARTIFACTS = _table("artifacts", "job_id name key")
UPLOADS = _table(
    "uploads",
    "id domain_id gallery_id archive_key sent_layout erased_images enrolled",
    "report label_review train_people",
    "created_at retained_until",
)
WAITING = {"state": "queued", "progress": 0.0, "output": None}
WAITING |= dict.fromkeys(("sent_at", "not_before", "lease_until", "finished_at"))


def upgrade() -> None:
    with op.batch_alter_table("uploads") as uploads:
        uploads.alter_column("domain_id", existing_type=sa.String(), nullable=True)
        uploads.alter_column("footage_layout", new_column_name="sent_layout")
        uploads.add_column(sa.Column("gallery_id", sa.String(), nullable=True))
        uploads.add_column(sa.Column("enrolled", WIDE, nullable=False, server_default="0"))
    op.create_index("ix_uploads_gallery_id", "uploads", ["gallery_id"])
    was_rewritten = UPLOADS.c.erased_images > 0, UPLOADS.c.sent_layout.is_(None)
    op.execute(UPLOADS.update().where(*was_rewritten).values(sent_layout="manifest"))
    _give_imports_uploads()
    for job in _rows(JOBS, JOBS.c.kind == "update"):
        _bring_update_forward(job)
    _list_unfinished_erasures()
    _respell_ids()


def _rows(table: sa.TableClause, *conditions: sa.ColumnElement[bool]) -> list[sa.Row[Any]]:
    return [*op.get_bind().execute(sa.select(table).where(*conditions))]


def _change(table: sa.TableClause, row: sa.Row[Any], **values: object) -> None:
    op.execute(table.update().where(table.c.id == row.id).values(values))


def _stages_of(job: sa.Row[Any]) -> dict[str, sa.Row[Any]]:
    """By name. Of a stage in several parts, it gives the first."""
    stages = sorted(_rows(STAGES, STAGES.c.job_id == job.id), key=lambda stage: -stage.id)
    return {stage.name: stage for stage in stages}


def _add_unpack(job: sa.Row[Any], reader: sa.Row[Any]) -> None:
    """The position between the two stays free for the cut stages."""
    state = "queued" if job.state in ("queued", "running") else "cancelled"
    place = {"job_id": job.id, "position": reader.position - 2, "name": "unpack", "queue": "cpu"}
    unbegun = {"attempt": 0, "crashes": 0, "progress": 0.0, "expected_seconds": 0.0, "details": {}}
    op.execute(STAGES.insert().values(**place, **unbegun, state=state))


def _give_imports_uploads() -> None:
    kept = timedelta(days=float(os.environ.get("REIDLOOP_UPLOAD_RETENTION_DAYS") or 7))
    for archive in _rows(ARTIFACTS, ARTIFACTS.c.name == "archive"):
        (job,) = _rows(JOBS, JOBS.c.id == archive.job_id)
        stages, request = _stages_of(job), {"whole_tracks": False} | job.request
        enrolled, cut = (stages["import"].output or {}).get("enrolled", 0), stages.get("cut")
        if request.get("layout") in (BEGUN, QUEUED):
            if enrolled:  # it resumes by counting images, which this release may list in another order
                raise ConflictError(
                    "import_unfinished",
                    f"The import {job.id}, which release 0.1 accepted, is half done, so nothing was "
                    "upgraded. Run the release that you had until it has ended. If it has stopped, retry it, "
                    "or wait for its archive's deadline.",
                )
            request["layout"] = None
        is_cut = cut is not None and (cut.state in DONE or request.get("layout") == "manifest")
        op.execute(
            UPLOADS.insert().values(
                id=job.id,
                gallery_id=job.gallery_id,
                archive_key=archive.key,
                sent_layout="video" if is_cut else None,
                enrolled=enrolled,
                train_people=[],
                created_at=job.created_at,
                retained_until=job.created_at + kept,
            )
        )
        _change(JOBS, job, upload_id=job.id, request=request)
        if cut is not None and cut.state not in DONE:  # it cut all the videos, and now each gets a stage
            state = "queued" if cut.state == "running" else cut.state
            _change(
                STAGES,
                cut,
                **WAITING | {"state": state},
                name="unpack",
                queue="cpu",
                position=cut.position - 1,
            )
        elif not (is_cut or enrolled):
            _add_unpack(job, stages["import"])
    op.execute(ARTIFACTS.delete().where(ARTIFACTS.c.name == "archive"))  # their uploads name the objects now
    # No video has that number, so it only waits for the purge.
    op.execute(ARTIFACTS.update().where(ARTIFACTS.c.name == "detections").values(name="detections-0"))


def _bring_update_forward(job: sa.Row[Any]) -> None:
    retained = _rows(UPLOADS, UPLOADS.c.id == job.upload_id, UPLOADS.c.archive_key.is_not(None))
    report = (retained[0].report if retained else None) or {}
    if job.request.get("layout") in (BEGUN, QUEUED):
        _change(JOBS, job, request=job.request | _as_it_was_read(report))
    if not retained:
        return
    stages = _stages_of(job)
    artifacts = {one.name for one in _rows(ARTIFACTS, ARTIFACTS.c.job_id == job.id)}
    ingest, evaluate = stages["ingest"], stages["evaluate"]
    if ingest.state not in DONE and "cut" not in stages:
        _add_unpack(job, ingest)
    if "train" in artifacts and not ingest.output:
        _change(STAGES, ingest, output={"training_images": report.get("splits", {}).get("train", 0)})
    versions, scores = _table("versions", "job_id"), evaluate.output or {}
    if evaluate.state == "succeeded" and job.plan and not _rows(versions, versions.c.job_id == job.id):
        lacks_maps = job.plan["parent"] is not None and "maps" not in artifacts
        if lacks_maps or (scores.get("candidate") and not scores.get("calibration")):
            _change(STAGES, evaluate, **WAITING)
            if stages["publish"].state == "running":
                _change(STAGES, stages["publish"], **WAITING)


def _as_it_was_read(report: dict[str, Any]) -> dict[str, str | None]:
    """Gives today's options for a reading by release 0.1, so that an erasure finds whom it learned."""
    if not report or report["errors"]:
        return {"layout": None}
    by_levels = report["layout"] == "folders"
    if by_levels and not _was_detected_later(report):
        return {"layout": None, "pattern": "{person}/{camera}/*" if report["cameras"] else "{person}/*"}
    return {"layout": None if by_levels else report["layout"]}


def _was_detected_later(report: dict[str, Any]) -> bool:
    """Later releases added examples to a report, and a warning where they kept to the first one's rules."""
    return "examples" in report and not any(one.startswith("Version 0.1 took") for one in report["warnings"])


def _list_unfinished_erasures() -> None:
    """Release 0.1 kept no list of erasures, and had the tally in the job's request."""
    erasures = _table("erasures", "job_id owner_id", "removed")
    for job in _rows(JOBS, JOBS.c.kind == "erasure", JOBS.c.state != "succeeded"):
        if "removed" in job.request and not _rows(erasures, erasures.c.job_id == job.id):
            op.execute(erasures.insert().values(job_id=job.id, owner_id="", removed=job.request["removed"]))


def _clean(text: str) -> str:
    """The engine's `clean_id`, as it was at this revision."""
    plain = re.sub("[\u00a0\u2000-\u200a\u202f\u205f\u3000]", " ", re.sub("[\u200b\u2060\ufeff]", "", text))
    return unicodedata.normalize("NFC", plain).strip() or text


def _respell_ids() -> None:
    """Release 0.1 stored a site's person ids as they were typed."""
    sets = _table("evaluation_sets", "id", "people")
    for table, column in ((UPLOADS, "train_people"), (sets, "people")):
        for row in _rows(table):
            if (clean := [*dict.fromkeys(map(_clean, getattr(row, column)))]) != getattr(row, column):
                _change(table, row, **{column: clean})
    for upload in _rows(UPLOADS, UPLOADS.c.label_review.is_not(None)):
        suspects = [
            one | {name: _clean(one[name]) for name in ("person_id", "nearest_person_id")}
            for one in upload.label_review["suspects"]
        ]
        _change(UPLOADS, upload, label_review=upload.label_review | {"suspects": suspects})
    items = _table("memory_items", "id person_id")
    for item in _rows(items):
        if _clean(item.person_id) != item.person_id:
            _change(items, item, person_id=_clean(item.person_id))
    sources = _table("memory_sources", "memory_id group_number person_id")
    members = {tuple(row) for row in _rows(sources)}
    for *group, person in sorted(members):
        if (*group, _clean(person)) not in members:  # or an erasure already finds the group, which goes whole
            members.add((*group, _clean(person)))
            own = sa.tuple_(*sources.c) == (*group, person)
            op.execute(sources.update().where(own).values(person_id=_clean(person)))
