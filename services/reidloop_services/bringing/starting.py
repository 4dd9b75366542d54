"""Accepting a model's file."""

from collections.abc import Iterator

from reidloop_services.bringing.job import BRINGING, READ, BringRequest, ModelFormat
from reidloop_services.context import Context
from reidloop_services.db.base import new_id
from reidloop_services.errors import InvalidError, TooLargeError
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.jobs.tables import Artifact
from reidloop_services.objects.recording import stored
from reidloop_services.storage import keys
from reidloop_services.storage.streams import open_chunks

LARGEST_BYTES = 2**30  # a worker holds the whole file


def bring_model(context: Context, format: ModelFormat, body: Iterator[bytes]) -> JobView:
    if (file := open_chunks(_bounded(body), context.settings.max_upload_bytes)) is None:
        raise InvalidError("model_missing", "Send the model's file as the body.")
    key = f"{keys.MODELS}brought-{new_id()}"
    with stored(context, key, file) as session:
        job = BRINGING.create(session, BringRequest(format=format))
        session.add(Artifact(job_id=job.id, name="file", stage=READ.name, key=key))
        view = JobView.of(job)
    dispatch(context)
    return view


def _bounded(body: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in body:
        if (size := size + len(chunk)) > LARGEST_BYTES:
            raise TooLargeError(
                "upload_too_large", f"A model's file may have {LARGEST_BYTES:,} bytes at most."
            )
        yield chunk
