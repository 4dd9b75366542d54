"""Showing a site's proposed links, and taking an operator's answers."""

from datetime import datetime
from urllib.parse import quote

from sqlalchemy import Select, and_, delete, select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import read_pack
from reidloop_services.context import Context
from reidloop_services.domains.service import find_domain
from reidloop_services.domains.tables import Upload
from reidloop_services.errors import NotFoundError
from reidloop_services.jobs.tables import Artifact
from reidloop_services.links.precision import summarise
from reidloop_services.links.schemas import AnsweredLink, LinkedTrack, LinkPage, LinkView
from reidloop_services.links.tables import Answer, Link, LinkAnswer
from reidloop_services.paging import Paging

ANSWERS_IT = and_(
    LinkAnswer.upload_id == Link.upload_id,
    LinkAnswer.first_track == Link.first_track,
    LinkAnswer.second_track == Link.second_track,
)


def list_links(
    context: Context, name: str, paging: Paging, unanswered: bool = False, upload_id: str | None = None
) -> LinkPage:
    """Of that upload, or else of the site's latest linking."""
    with context.db.read() as session:
        own = _of_site(session, name).where(*([Link.upload_id == upload_id] if upload_id else []))
        latest = session.scalar(own.order_by(Link.id.desc()).limit(1))
        job_id = latest.job_id if latest else None
        query = select(Link).outerjoin(LinkAnswer, ANSWERS_IT).where(Link.job_id == job_id)
        links, cursors = paging.fetch(
            session, query.where(LinkAnswer.answer.is_(None)) if unanswered else query, Link.id
        )
        answers = _answers(session, job_id)
    return LinkPage(
        items=[_view(name, link, answers.get(link.id)) for link in links],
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


def _answers(session: Session, job_id: str | None) -> dict[int, Answer | None]:
    query = select(Link.id, LinkAnswer.answer).outerjoin(LinkAnswer, ANSWERS_IT).where(Link.job_id == job_id)
    return dict(session.execute(query.order_by(Link.id)).all())


def _view(name: str, link: Link, answer: Answer | None) -> LinkView:
    base = f"/v1/domains/{quote(name, safe='')}/links/{link.id}/images"
    urls, first = [f"{base}/{number}" for number in range(sum(link.crops))], link.crops[0]
    tracks = [
        LinkedTrack(track=link.first_track, camera=link.cameras[0], image_urls=urls[:first]),
        LinkedTrack(track=link.second_track, camera=link.cameras[1], image_urls=urls[first:]),
    ]
    return LinkView(id=link.id, similarity=link.similarity, tracks=tracks, answer=answer)
