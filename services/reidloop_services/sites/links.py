"""The links between tracks that an update proposes, and an operator's review of them."""

import io
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import datetime
from itertools import takewhile
from urllib.parse import quote

import numpy as np
from sqlalchemy import Select, and_, delete, select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import ImageSet, read_pack, write_pack
from reidloop_engine.data.images import decode, encode_jpeg
from reidloop_engine.evaluation.metrics import shortened
from reidloop_engine.linking.similarity import mean_vectors
from reidloop_engine.linking.site import (
    Answers,
    Proposal,
    Reason,
    in_review_order,
    passages_of,
    propose_held_out,
    spread,
)
from reidloop_engine.search import Vectors
from reidloop_services.core.context import Context
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.paging import Paging
from reidloop_services.jobs.attempt import Attempt, discard_artifacts
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.sites.evaluation_sets import (
    kept_sets,
    open_evaluation_set,
    stored_set,
    takes_in,
)
from reidloop_services.sites.schemas import (
    AnsweredLink,
    LinkedTrack,
    LinkPage,
    LinkPrecision,
    LinkSummary,
    LinkView,
)
from reidloop_services.sites.service import find_domain
from reidloop_services.sites.tables import Answer, EvaluationSet, Link, LinkAnswer, Upload

Z = 1.96

CROPS_A_TRACK = 4
LARGEST_CROP = (256, 256)

ANSWERS_IT = and_(
    LinkAnswer.upload_id == Link.upload_id,
    LinkAnswer.first_track == Link.first_track,
    LinkAnswer.second_track == Link.second_track,
)


# How many of a site's links are right, from an operator's answers.


def summarise(upload_id: str | None, answers: Sequence[tuple[Reason, Answer | None]]) -> LinkSummary:
    """The estimate counts the random sample from its top. Links picked out further down would bias it."""
    sampled = (answer for reason, answer in answers if reason == "sample")
    sample = [answer == "same" for answer in takewhile(bool, sampled) if answer != "unsure"]
    return LinkSummary(
        upload_id=upload_id,
        proposed=len(answers),
        answered=sum(bool(answer) for _, answer in answers),
        confirmed_pairs=answers.count(("held_out", "same")),
        sample=len(sample),
        precision=wilson_interval(sum(sample), len(sample)) if sample else None,
    )


def wilson_interval(right: int, count: int) -> LinkPrecision:
    centre = (right + Z**2 / 2) / (count + Z**2)
    reach = Z * math.sqrt(right * (count - right) / count + Z**2 / 4) / (count + Z**2)
    value, low, high = (
        abs(shortened(100 * share, 1)) for share in (right / count, centre - reach, centre + reach)
    )
    return LinkPrecision(value=value, low=low, high=high)


# The train stage's side of links: the answers that bind it, and the proposals that it leaves.


def sure_answers(session: Session, upload_id: str | None) -> Answers:
    sure = select(LinkAnswer).where(LinkAnswer.upload_id == upload_id, LinkAnswer.answer != "unsure")
    rows = session.scalars(sure.order_by(LinkAnswer.first_track, LinkAnswer.second_track))
    return {(row.first_track, row.second_track): row.answer == "same" for row in rows}


def store_proposals(
    attempt: Attempt,
    prefix: str,
    images: ImageSet,
    proposals: Sequence[Proposal],
    embed: Callable[[ImageSet], Vectors],
) -> dict[str, Link]:
    """Add pairs of held-out tracks to training's proposals, and return all by the key of each one's crops."""
    with attempt.db.read() as session:
        found, answers = _tracks_to_test(session, attempt.job), sure_answers(session, attempt.job.upload_id)
    with open_evaluation_set(attempt.context, found.id) if found else nullcontext() as held_out:
        if held_out is None:
            return _store(attempt, prefix, [images], proposals)
        tracks = passages_of(held_out)
        crops = [(row, one.indices[end]) for row, one in enumerate(tracks) for end in (0, -1)]
        vectors = embed(held_out.at([index for _, index in crops]))
        tests = propose_held_out(tracks, mean_vectors(vectors, np.array([row for row, _ in crops])), answers)
        return _store(attempt, prefix, [images, held_out], in_review_order([*proposals, *tests]))


def _tracks_to_test(session: Session, job: Job) -> EvaluationSet | None:
    """Return the tracks that were held out of the job's upload, unless they will be deleted with it."""
    stored = stored_set(session, str(job.domain_id))
    own = kept_sets(session, EvaluationSet.upload_id == job.upload_id, EvaluationSet.kind == "label-free")
    if new := next((one for one in own if one.is_new_footage), None):
        return new if stored and takes_in(stored, new) else None
    return stored if stored in own else None


def _store(
    attempt: Attempt, prefix: str, sets: Sequence[ImageSet], proposals: Sequence[Proposal]
) -> dict[str, Link]:
    """Each link's crops are stored apart, so that a page need not fetch the whole site."""
    tracks, stored = {track.key: (images, track) for images in sets for track in images.by_track}, {}
    for number, proposal in enumerate(proposals):
        images, pair = tracks[proposal.first][0], [tracks[proposal.first][1], tracks[proposal.second][1]]
        first, second = (spread(images.by_track[track], CROPS_A_TRACK) for track in pair)
        name = f"link-{number:03d}"
        key = attempt.store.put_bytes(
            attempt.key(prefix, f"{name}.zip"), _small_pack(images.at(first + second))
        )
        stored[key] = Link(
            upload_id=attempt.job.upload_id,
            job_id=attempt.job.id,
            artifact=name,
            first_track=proposal.first,
            second_track=proposal.second,
            similarity=proposal.similarity,
            reason=proposal.reason,
            cameras=[track.camera for track in pair],
            crops=[len(first), len(second)],
        )
    return stored


def record_proposals(attempt: Attempt, session: Session, stored: dict[str, Link]) -> None:
    """They replace those of the upload's earlier updates."""
    jobs = select(Job.id).where(Job.upload_id == attempt.job.upload_id)
    discard_artifacts(session, Artifact.job_id.in_(jobs), Artifact.name.startswith("link-"))
    for key, link in stored.items():
        attempt.keep(session, link.artifact, key)
    session.flush()
    session.add_all(stored.values())


def _small_pack(crops: ImageSet) -> bytes:
    def read(index: int) -> bytes:
        image = decode(crops.read(index))
        image.thumbnail(LARGEST_CROP)
        return encode_jpeg(image)

    file = io.BytesIO()
    write_pack(ImageSet(crops.labels, read), file)
    return file.getvalue()


def list_links(
    context: Context,
    name: str,
    paging: Paging,
    unanswered: bool = False,
    upload_id: str | None = None,
    reason: Reason | None = None,
) -> LinkPage:
    """Of that upload, or else of the site's latest linking."""
    with context.db.read() as session:
        own = _of_site(session, name).where(*([Link.upload_id == upload_id] if upload_id else []))
        latest = session.scalar(own.order_by(Link.id.desc()).limit(1))
        job_id = latest.job_id if latest else None
        query = select(Link).outerjoin(LinkAnswer, ANSWERS_IT).where(Link.job_id == job_id)
        query = query.where(Link.reason == reason) if reason else query
        links, cursors = paging.fetch(
            session, query.where(LinkAnswer.answer.is_(None)) if unanswered else query, Link.id
        )
        answers = _answers(session, job_id)
    return LinkPage(
        items=[_view(name, link, answers[link.id][1]) for link in links],
        **cursors,
        summary=summarise(latest.upload_id if latest else None, list(answers.values())),
    )


def linked_uploads(context: Context, name: str) -> dict[str, datetime]:
    """When each of the site's uploads that have links arrived, by its id."""
    with context.db.read() as session:
        uploads = _of_site(session, name).with_only_columns(Upload.id, Upload.created_at).distinct()
        return dict(session.execute(uploads.order_by(Upload.created_at)).all())


def answer_link(context: Context, name: str, link_id: int, answer: Answer | None) -> AnsweredLink:
    """None takes an answer back."""
    with context.db.write() as session:
        link = _find(session, name, link_id)
        pair = {
            "upload_id": link.upload_id,
            "first_track": link.first_track,
            "second_track": link.second_track,
        }
        session.execute(delete(LinkAnswer).filter_by(**pair))
        if answer:
            session.add(LinkAnswer(**pair, answer=answer))
            session.flush()
        summary = summarise(link.upload_id, list(_answers(session, link.job_id).values()))
        return AnsweredLink(link=_view(name, link, answer), summary=summary)


def link_image(context: Context, name: str, link_id: int, number: int) -> tuple[bytes, str]:
    """With its media type."""
    with context.db.read() as session:
        link = _find(session, name, link_id)
        key = session.scalar(select(Artifact.key).filter_by(job_id=link.job_id, name=link.artifact))
    if key is None or not 0 <= number < sum(link.crops):
        raise NotFoundError("image_not_found", f"Link {link_id} has no image {number}. List the links again.")
    with context.store.open(key) as file:
        return read_pack(file).read(number), "image/jpeg"


def _of_site(session: Session, name: str) -> Select[Link]:
    return select(Link).join(Upload).where(Upload.domain_id == find_domain(session, name).id)


def _find(session: Session, name: str, link_id: int) -> Link:
    if link := session.scalar(_of_site(session, name).where(Link.id == link_id)):
        return link
    raise NotFoundError(
        "link_not_found",
        f"The site {name!r} has no link {link_id}. Links go when their upload is learned again or purged.",
    )


def _answers(session: Session, job_id: str | None) -> dict[int, tuple[Reason, Answer | None]]:
    query = select(Link.id, Link.reason, LinkAnswer.answer).outerjoin(LinkAnswer, ANSWERS_IT)
    rows = session.execute(query.where(Link.job_id == job_id).order_by(Link.id))
    return {link_id: (reason, answer) for link_id, reason, answer in rows}


def _view(name: str, link: Link, answer: Answer | None) -> LinkView:
    base = f"/v1/domains/{quote(name, safe='')}/links/{link.id}/images"
    urls, first = [f"{base}/{number}" for number in range(sum(link.crops))], link.crops[0]
    tracks = [
        LinkedTrack(track=link.first_track, camera=link.cameras[0], image_urls=urls[:first]),
        LinkedTrack(track=link.second_track, camera=link.cameras[1], image_urls=urls[first:]),
    ]
    return LinkView(id=link.id, similarity=link.similarity, reason=link.reason, tracks=tracks, answer=answer)
