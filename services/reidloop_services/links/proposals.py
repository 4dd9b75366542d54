"""The train stage's side of links: the answers that bind it, and the proposals that it leaves."""

import io
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_engine.data.image_set import ImageSet, write_pack
from reidloop_engine.data.images import decode, encode_jpeg
from reidloop_engine.linking.site import Answers, Proposal, spread
from reidloop_services.jobs.artifacts import discard_artifacts
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Artifact, Job
from reidloop_services.links.tables import Link, LinkAnswer

CROPS_A_TRACK = 4
LARGEST_CROP = (256, 256)


def sure_answers(session: Session, upload_id: str | None) -> Answers:
    sure = select(LinkAnswer).where(LinkAnswer.upload_id == upload_id, LinkAnswer.answer != "unsure")
    rows = session.scalars(sure.order_by(LinkAnswer.first_track, LinkAnswer.second_track))
    return {(row.first_track, row.second_track): row.answer == "same" for row in rows}


def store_proposals(
    attempt: Attempt, prefix: str, images: ImageSet, proposals: Sequence[Proposal]
) -> dict[str, Link]:
    """By the key of each one's crops. They are stored apart, so that a page need not fetch the whole site."""
    tracks, stored = {track.key: track for track in images.by_track}, {}
    for number, proposal in enumerate(proposals):
        pair = [tracks[proposal.first], tracks[proposal.second]]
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
