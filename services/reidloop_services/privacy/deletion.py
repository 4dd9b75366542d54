"""Deleting a whole domain or gallery. The rows go at once; a job sees the objects gone."""

from reidloop_services.context import Context
from reidloop_services.declaration import Erasing
from reidloop_services.jobs.scheduling import dispatch
from reidloop_services.jobs.schemas import JobView
from reidloop_services.privacy.features import features_of, find_place
from reidloop_services.privacy.ledger import record_erasure


def delete_domain(context: Context, name: str) -> JobView:
    return delete_place(context, domain=name)


def delete_gallery(context: Context, name: str) -> JobView:
    return delete_place(context, gallery=name)


def delete_place(context: Context, **named: str) -> JobView:
    with context.db.write() as session:
        erasing = Erasing(find_place(session, **named))
        for feature in features_of(erasing.place.kind):
            feature.delete(session, erasing)
        job = JobView.of(record_erasure(session, erasing))
    dispatch(context)
    return job
