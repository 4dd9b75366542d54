"""Reading an evaluation set. Its row says who is in it; its pack may lag behind an erasure."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import ImageSet, pack_checksums, read_pack
from reidloop_engine.data.listing import Row
from reidloop_engine.data.splits import answerable_queries
from reidloop_engine.evaluation.label_free import has_tracks_to_score
from reidloop_services.context import Context
from reidloop_services.domains.tables import EvaluationSet, StoredDiagnosis
from reidloop_services.erased.people import track_name
from reidloop_services.objects.trash import discard
from reidloop_services.storage.store import MissingObjectError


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
