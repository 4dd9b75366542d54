"""Reading a site's evaluation set, and deleting it or the erased people in it.

Its row says who is in it; its pack may lag behind an erasure.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, exists, func, select
from sqlalchemy.orm import Session, selectinload

from reidloop_engine.audit.report import COPY_SSIM
from reidloop_engine.data.image_set import ImageSet, pack_checksums, read_pack, write_pack
from reidloop_engine.data.listing import Row
from reidloop_engine.data.splits import answerable_queries
from reidloop_engine.evaluation.label_free import has_tracks_to_score
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id, now
from reidloop_services.core.objects import discard
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.people import credit, erased_people, track_name
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import ACTIVE, Job, Stage
from reidloop_services.sites.service import find_domain
from reidloop_services.sites.tables import Domain, EvaluationSet, Memory, StoredDiagnosis, Upload

HELD_OUT_DAYS = 90  # for photographs that ingest took from the footage, which nobody chose to keep
READING_STAGES = ("evaluate", "score")


@contextmanager
def open_evaluation_set(context: Context, set_id: str) -> Iterator[ImageSet | None]:
    """None if erasures have left nothing to score."""
    with context.db.read() as session:
        found = session.get(EvaluationSet, set_id)
    if found is None or found.key is None:
        raise MissingObjectError(f"of the evaluation set {set_id}")
    with context.store.open(found.key) as file:
        images = only_of(read_pack(file), found)
        yield images if can_be_scored(images) else None


def set_with_same_images(context: Context, upload_id: str, pack_key: str) -> str | None:
    """The id of the upload's set, if its pack holds just what this one does."""
    own = select(EvaluationSet).where(EvaluationSet.upload_id == upload_id, EvaluationSet.key.is_not(None))
    with context.db.read() as session:
        found = session.scalars(own).first()
    if found and found.key:
        with (
            suppress(MissingObjectError),  # the set may just have expired
            context.store.open(found.key) as old,
            context.store.open(pack_key) as new,
        ):
            return found.id if pack_checksums(old) == pack_checksums(new) else None
    return None


def only_of(images: ImageSet, found: EvaluationSet) -> ImageSet:
    """Those of the pack that the row still lists. Distractors stay too."""
    people, tracks = {*found.people, ""}, {name.partition("/")[2] for name in found.tracks}
    gone = {index for track, own in images.by_track.items() if track.key not in tracks for index in own}
    return images.at(
        [
            index
            for index, label in enumerate(images.labels)
            if label.person_id in people and index not in gone
        ]
    )


def track_names(images: ImageSet, found: EvaluationSet) -> list[str]:
    """Each image's, or nothing. A set that is not kept may have passed to a later upload."""
    upload_id = found.tracks[0].partition("/")[0] if found.tracks else found.upload_id
    return [track_name(upload_id, track) for track in images.tracks] or [""] * len(images)


def can_be_scored(images: ImageSet) -> bool:
    if images.is_held_out_tracks:
        return has_tracks_to_score(images)
    return bool(answerable_queries([Row("", *label) for label in images.labels]))


def discard_evaluation_set(session: Session, evaluation_set: EvaluationSet) -> None:
    discard(session, evaluation_set.key)
    empty_row(session, evaluation_set)


def empty_row(session: Session, evaluation_set: EvaluationSet) -> None:
    """Only its scores stay, which are about nobody in particular."""
    evaluation_set.key, evaluation_set.people, evaluation_set.tracks = None, [], []
    session.execute(delete(StoredDiagnosis).filter_by(evaluation_set_id=evaluation_set.id))


# When a site's evaluation set is deleted. The gate then estimates what the site loses.


def deadline_of(found: EvaluationSet, settings: Settings) -> datetime | None:
    """Counted from its upload's arrival. It never ends before the upload, which has the same photographs."""
    site, upload = found.domain, found.upload
    own = site.evaluation_retention_days if site.has_chosen_retention else found.default_retention_days
    limits = [own, settings.evaluation_retention_days]
    limits += [] if found.keep and settings.keep_photographs else [0]
    if (days := min((one for one in limits if one is not None), default=None)) is None:
        return None
    return max(upload.created_at + timedelta(days=days), upload.purged_at or upload.retained_until)


def kept_sets(session: Session, *conditions: ColumnElement[bool]) -> Sequence[EvaluationSet]:
    """With all that `deadline_of` reads."""
    kept = select(EvaluationSet).where(EvaluationSet.key.is_not(None), *conditions)
    uploads = selectinload(EvaluationSet.domain).selectinload(Domain.uploads)
    return session.scalars(kept.options(uploads)).all()


def chosen_retentions(session: Session) -> dict[str, float | None]:
    """The days that each site has chosen, by its id. None is for a deadline that was removed."""
    sites = session.scalars(select(Domain))
    return {site.id: site.evaluation_retention_days for site in sites if site.has_chosen_retention}


def choose_retentions(session: Session, by_id: Mapping[str, float | None]) -> None:
    for site in session.scalars(select(Domain)):
        if site.id in by_id:
            site.choose_retention(by_id[site.id])


def set_deadline(context: Context, name: str, days: float | None) -> None:
    """Change the site's deadline, or remove it with None, and delete the sets that are then overdue."""
    with context.db.write() as session:
        site = find_domain(session, name)
        site.choose_retention(days)
        # An earlier upload makes its choice only at ingest, and would undo this one then.
        for job in session.scalars(select(Job).where(Job.domain_id == site.id, Job.state != "succeeded")):
            if job.request.get("evaluation_retention_days") is not None:
                job.request = job.request | {"evaluation_retention_days": None}
    expire_evaluation_sets(context)


def expire_evaluation_sets(context: Context) -> None:
    with context.db.read() as session:
        if not _overdue(session, context.settings):
            return
    with context.db.write() as session:
        for found in _overdue(session, context.settings):
            discard_evaluation_set(session, found)
            found.expired_at = now()


def sites_that_may_hold_copies(session: Session) -> list[str]:
    """In a memory that was made with no ceiling, or a loose one. No deadline deletes a memory."""
    is_loose = func.coalesce(Memory.audit["ceiling"].as_float(), 1) > COPY_SSIM
    return sorted(set(session.scalars(select(Domain.name).join(Memory).where(is_loose))))


def _overdue(session: Session, settings: Settings) -> list[EvaluationSet]:
    """One waits for its site's own update, which is judged on it, and for a stage that may be reading it."""
    of_its_site = Upload.domain_id == EvaluationSet.domain_id
    is_updated = exists().where(of_its_site, Job.on_upload(Upload.id), Job.state.in_(ACTIVE))
    is_read = exists().where(Stage.name.in_(READING_STAGES), Stage.state == "running")
    idle = kept_sets(session, ~is_updated, ~is_read)
    return [one for one in idle if (deadline := deadline_of(one, settings)) and deadline <= now()]


# Taking erased people out of a domain's evaluation packs.


def strip_evaluation_sets(attempt: Attempt, domain_id: str) -> None:
    """Another erasure may move a pack to a new row, or replace it, so the packs are followed by key."""
    checked: set[str | None] = {None}
    while True:
        with attempt.db.read() as session:
            sets = session.scalars(select(EvaluationSet).where(EvaluationSet.domain_id == domain_id)).all()
        unchecked = next((one for one in sets if one.key not in checked), None)
        if unchecked is None:
            return
        checked |= {unchecked.key, _rewrite(attempt, unchecked)}


def _rewrite(attempt: Attempt, found: EvaluationSet) -> str | None:
    """The key of the pack's replacement. A set with nothing left to score gets none, and is deleted."""
    key = None
    with attempt.store.open(str(found.key)) as source:
        whole = read_pack(source)
        kept = only_of(whole, found)
        if len(kept) == len(whole):
            return None
        if can_be_scored(kept):
            key = attempt.key(keys.evaluation(found.domain_id), f"{new_id()}/evaluation.zip")
            with tempfile.TemporaryFile() as target:
                write_pack(kept, target)
                target.seek(0)
                attempt.store.put(key, target)
    with attempt.write() as (session, _):
        holder = session.scalar(select(EvaluationSet).where(EvaluationSet.key == found.key))
        if holder is None:
            discard(session, key)
            return None
        erased, people = erased_people(session, found.domain_id), (label.person_id for label in whole.labels)
        stay = {*found.people, *found.tracks, ""}
        gone = (
            one for one in zip(people, track_names(whole, found), strict=True) if not stay.issuperset(one)
        )
        erasures = (erased.erasure_of(*one) for one in gone)
        credit(session, "evaluation_images", Counter(filter(None, erasures)))
        if key is None:
            discard_evaluation_set(session, holder)
        else:
            discard(session, holder.key)
            holder.key, holder.images = key, len(kept)
    return key
