"""Taking erased people out of a domain's evaluation packs."""

import tempfile
from collections import Counter

from sqlalchemy import select

from reidloop_engine.data.image_set import read_pack, write_pack
from reidloop_services.db.base import new_id
from reidloop_services.domains.evaluation_sets import (
    can_be_scored,
    discard_evaluation_set,
    only_of,
    track_names,
)
from reidloop_services.domains.tables import EvaluationSet
from reidloop_services.erased.people import credit, erased_people
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.objects.trash import discard
from reidloop_services.storage import keys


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
