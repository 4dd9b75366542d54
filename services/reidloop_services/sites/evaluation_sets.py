"""Reading a site's evaluation set, letting it take in new people, and deleting it or some who are in it.

Its row says who is in it; its pack may lag behind an erasure.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import ColumnExpressionArgument, delete, exists, func, select
from sqlalchemy.orm import Session, selectinload

from reidloop_engine.audit.report import COPY_SSIM
from reidloop_engine.data.image_set import ImageSet, Track, pack_checksums, read_pack, write_pack
from reidloop_engine.data.listing import Row
from reidloop_engine.data.splits import MAX_MADE_EVALUATION_IMAGES, answerable_queries
from reidloop_engine.evaluation.label_free import has_tracks_to_score
from reidloop_services.core.context import Context
from reidloop_services.core.db.base import new_id, now
from reidloop_services.core.objects import discard, stored
from reidloop_services.core.settings import Settings
from reidloop_services.core.storage import keys
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.erased.people import credit, erased_people, track_name
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import ACTIVE, Job, Stage
from reidloop_services.sites.service import find_domain
from reidloop_services.sites.tables import Domain, EvaluationSet, LinkAnswer, Memory, StoredDiagnosis, Upload

HELD_OUT_DAYS = 90  # for photographs that ingest took from the footage, which nobody chose to keep
INTAKE_TRIES = 3
JOINED = "\0"  # between an upload's id and the name of a recording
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
    own = select(EvaluationSet).filter_by(upload_id=upload_id, is_new_footage=False)
    with context.db.read() as session:
        found = session.scalars(own.where(EvaluationSet.key.is_not(None))).first()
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
    listed = {*found.people, *found.tracks, ""}
    named = enumerate(zip(images.labels, track_names(images, found), strict=True))
    return images.at([index for index, (label, track) in named if {label.person_id, track} <= listed])


def track_names(images: ImageSet, found: EvaluationSet) -> list[str]:
    """Return the name of each image's track, or an empty one."""
    return [track_name(*_origin_of(track, found)) for track in images.tracks] or [""] * len(images)


def _origin_of(track: Track | None, found: EvaluationSet) -> tuple[str, Track | None]:
    """Return the id of the track's upload, and the track as that upload had it.

    A pack that was joined has that id before each recording, since two weeks' track 7 are two tracks.
    """
    if track and JOINED in track.recording:
        upload_id, _, recording = track.recording.partition(JOINED)
        return upload_id, track._replace(recording=recording)
    # A set that is not kept may have passed to a later upload.
    return found.tracks[0].partition("/")[0] if found.tracks else found.upload_id, track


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
    evaluation_set.origins, evaluation_set.confirmed = {}, []
    session.execute(delete(StoredDiagnosis).filter_by(evaluation_set_id=evaluation_set.id))


def succeed(session: Session, old: EvaluationSet, **changes: object) -> EvaluationSet:
    """Move the set to a new row, since a changed set is another set, on which nothing has a score."""
    same = {column.key: getattr(old, column.key) for column in EvaluationSet.__table__.columns}
    new = EvaluationSet(**same | changes | {"id": new_id(), "created_at": now()})
    new.origins = {person: upload_id for person, upload_id in new.origins.items() if person in new.people}
    new.confirmed = [pair for pair in new.confirmed if set(pair) <= set(new.tracks)]
    session.add(new)
    empty_row(session, old)
    return new


# How a stored set follows its site. What an update held out joins it when the version goes live.


def stored_set(session: Session, domain_id: str) -> EvaluationSet | None:
    return next(iter(kept_sets(session, EvaluationSet.domain_id == domain_id, EvaluationSet.keep)), None)


def new_footage_of(session: Session, *upload_ids: str | None) -> Sequence[EvaluationSet]:
    return kept_sets(session, EvaluationSet.is_new_footage, EvaluationSet.upload_id.in_(upload_ids))


def takes_in(old: EvaluationSet, new: EvaluationSet) -> bool:
    return not old.was_supplied and (old.kind, old.single_camera) == (new.kind, new.single_camera)


def take_in_new_footage(context: Context, upload_id: str) -> None:
    """The upload's purge comes next, and must not wait for ever on a set that keeps changing or is lost."""
    for _ in range(INTAKE_TRIES):
        with suppress(MissingObjectError):
            with context.db.write() as session:
                new = next(iter(new_footage_of(session, upload_id)), None)
                if new is None or not (new.domain.keep_evaluation_set and context.settings.keep_photographs):
                    return
                old = stored_set(session, new.domain_id)
                trained = {person for upload in new.domain.uploads for person in upload.train_people}
                if old is None and trained.isdisjoint(new.people):  # the stored set has gone since ingest
                    new.is_new_footage, new.keep = False, True
            if old and takes_in(old, new):
                _rebuild(context, old, (), new, trained)
            return


def _rebuild(
    context: Context,
    old: EvaluationSet,
    overdue: Collection[str],
    new: EvaluationSet | None = None,
    trained: Collection[str] = (),
) -> None:
    """Replace the set by one without the `overdue` uploads' photographs, and with those of `new`.

    Raises MissingObjectError if either set has changed meanwhile.
    """
    arrival = {upload.id: upload.created_at for upload in old.domain.uploads}
    origins = {name: one for name, one in (old.members | {"": old.upload_id}).items() if one not in overdue}
    with ExitStack() as stack, tempfile.TemporaryFile() as target:
        earlier = _by_member(stack.enter_context(open_evaluation_set(context, old.id)), old)
        later = _by_member(stack.enter_context(open_evaluation_set(context, new.id)), new) if new else {}
        staying = [name for name in earlier if name in origins]
        staying.sort(key=lambda name: (bool(name), arrival[origins[name]]), reverse=True)
        room = MAX_MADE_EVALUATION_IMAGES - sum(len(earlier[name]) for name in staying)
        # One large upload takes at most half of the budget from those before it.
        chosen = _as_many_as_fit(
            {name: own for name, own in later.items() if name not in trained},
            max(room, MAX_MADE_EVALUATION_IMAGES // 2),
        )
        origins |= {name: new.upload_id for name in chosen if new}
        others = {name: earlier[name] for name in staying if name not in chosen}  # who returns is renewed
        members = _as_many_as_fit(chosen | others, MAX_MADE_EVALUATION_IMAGES)
        images = _joined([*members.values()])
        if (new and not chosen) or not can_be_scored(images):
            return
        write_pack(images, target)
        target.seek(0)
        key = f"{keys.evaluation(old.domain_id)}{new_id()}/evaluation.zip"
        with stored(context, key, target) as session:
            ids = [one.id for one in (old, new) if one]
            if len(current := kept_sets(session, EvaluationSet.id.in_(ids))) < len(ids):
                raise MissingObjectError(f"of the evaluation set {old.id}")
            discard(session, *(one.key for one in current))
            succeed(
                session,
                session.get_one(EvaluationSet, old.id),
                key=key,
                upload_id=min((origins[name] for name in members), key=arrival.__getitem__),
                people=list(images.by_person),
                tracks=list(members) if images.is_held_out_tracks else [],
                origins=origins,
                confirmed=[pair for one in current for pair in one.confirmed],
                images=len(images),
            )
            for one in current:
                empty_row(session, one)


def _by_member(images: ImageSet | None, found: EvaluationSet) -> dict[str, ImageSet]:
    """Split a set by person or track, with its distractors under the empty name."""
    if images is None:
        return {}
    indices, names = defaultdict(list), track_names(images, found)
    for index, label in enumerate(images.labels):
        indices[label.person_id or names[index]].append(index)
    origins = (_origin_of(track, found) for track in images.tracks)
    tracks = [
        one and one._replace(recording=upload_id + JOINED + one.recording) for upload_id, one in origins
    ]
    return {name: replace(images, tracks=tracks).at(own) for name, own in indices.items()}


def _as_many_as_fit(members: Mapping[str, ImageSet], budget: int) -> dict[str, ImageSet]:
    fitting = {}
    for name, own in members.items():
        if len(own) <= budget:
            fitting[name], budget = own, budget - len(own)
    return fitting


def _joined(parts: Sequence[ImageSet]) -> ImageSet:
    rows = [(part, index) for part in parts for index in range(len(part))]
    return ImageSet(
        [label for part in parts for label in part.labels],
        lambda row: rows[row][0].read(rows[row][1]),
        tracks=[track for part in parts for track in part.tracks],
        frames=[frame for part in parts for frame in part.frames],
    )


def keep_confirmed_pairs(session: Session, upload: Upload) -> None:
    """Record which of the upload's held-out tracks an operator took for one person, before the answers go."""
    same = select(LinkAnswer.first_track, LinkAnswer.second_track).filter_by(
        upload_id=upload.id, answer="same"
    )
    pairs = sorted([f"{upload.id}/{key}" for key in pair] for pair in session.execute(same))
    for found in kept_sets(session, EvaluationSet.domain_id == upload.domain_id) if pairs else ():
        unpaired, added = set(found.tracks).difference(*found.confirmed), []
        for pair in pairs:
            if unpaired.issuperset(pair):
                unpaired.difference_update(pair)
                added.append(pair)
        if added:
            succeed(session, found, confirmed=[*found.confirmed, *added])


# When a site's evaluation set is deleted. The gate then estimates what the site loses.


def deadline_of(found: EvaluationSet, settings: Settings, upload: Upload | None = None) -> datetime | None:
    """Return when the set loses its photographs of that upload, or else of its oldest.

    It counts from the upload's arrival, and never ends before the upload, which has the same photographs.
    """
    site, upload = found.domain, upload or found.upload
    own = site.evaluation_retention_days if site.has_chosen_retention else found.default_retention_days
    limits = [own, settings.evaluation_retention_days]
    limits += [] if found.keep and settings.keep_photographs else [0]
    if (days := min((one for one in limits if one is not None), default=None)) is None:
        return None
    return max(upload.created_at + timedelta(days=days), upload.purged_at or upload.retained_until)


def kept_sets(session: Session, *conditions: ColumnExpressionArgument[bool]) -> Sequence[EvaluationSet]:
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
        overdue = _overdue(session, context.settings)
    if not overdue:
        return
    for found in overdue:
        deadlines = {one.id: deadline_of(found, context.settings, one) for one in found.domain.uploads}
        passed = {upload_id for upload_id, deadline in deadlines.items() if deadline and deadline <= now()}
        if found.keep and context.settings.keep_photographs and not passed.issuperset(found.members.values()):
            with suppress(MissingObjectError):
                _rebuild(context, found, passed)
    with context.db.write() as session:
        for found in _overdue(session, context.settings):
            if any(found.id == one.id for one in overdue):  # any other has yet to be rebuilt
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
