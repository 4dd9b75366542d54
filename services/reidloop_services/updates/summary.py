"""What an update works on and with, beyond what every job tells of itself."""

from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import select

from reidloop_engine.data.listing import Report
from reidloop_services.context import Context
from reidloop_services.db.base import Json
from reidloop_services.domains.schemas import UpdateOptions
from reidloop_services.domains.tables import Upload
from reidloop_services.jobs.service import find_job
from reidloop_services.jobs.tables import Job
from reidloop_services.models.overrides import Departures, departures, requestable
from reidloop_services.recipe_fields import dump_recipe
from reidloop_services.updates.job import UPDATE
from reidloop_services.updates.recipes import resolve_recipe


class UpdateSummary(NamedTuple):
    recipe: Departures | None  # None if it learns nothing
    report: Report | None
    has_upload: bool  # without it, there is nothing to retry


def summarise_update(context: Context, job_id: str) -> UpdateSummary | None:
    """None for a job of another kind."""
    with context.db.read() as session:
        job = find_job(session, job_id)
        if not UPDATE.includes(job):
            return None
        request, upload = (
            UPDATE.request_of(job),
            session.get(Upload, job.upload_id) if job.upload_id else None,
        )
        return UpdateSummary(
            departures(dump_recipe(request.recipe)) if request.train else None,
            TypeAdapter(Report).validate_python(upload.report) if upload and upload.report else None,
            upload is not None and upload.purged_at is None,
        )


def last_options(context: Context, upload_id: str) -> Json:
    """Those that learn the upload again as it last was. A held version hands on no recipe."""
    with context.db.read() as session:
        updates = select(Job).where(Job.upload_id == upload_id, UPDATE.jobs).order_by(Job.number.desc())
        request = UPDATE.request_of(session.scalars(updates.limit(1)).one())
    base, overrides = requestable(dump_recipe(request.recipe))
    if not any("memory.people_per_group" in one for one in request.overrides):
        # An earlier release's recipe remembered people unasked, which must not become an override.
        overrides = [one for one in overrides if one != "memory.people_per_group=1"]
    return {"recipe": base, "set": [f"name={request.recipe.name}", *overrides], "fresh": request.fresh}


def next_recipe(context: Context) -> Departures:
    """What an update gets that names no recipe."""
    with context.db.read() as session:
        recipe = resolve_recipe(session, UpdateOptions.model_validate({}))
    return departures(dump_recipe(recipe))
