"""The versions that a serving process should have loaded."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from reidloop_services.galleries.switching import incoming_versions
from reidloop_services.jobs.tables import ACTIVE, Artifact, Job
from reidloop_services.models.service import live_version
from reidloop_services.models.tables import Version
from reidloop_services.updates.promotion import PROMOTION


def weights_needed_next(session: Session) -> list[str]:
    """Of the live version, and then of whatever may replace it at a moment's notice.

    That includes a running update's candidate, which becomes a version only as it goes live.
    """
    live, running = live_version(session), Job.state.in_(ACTIVE)
    promotions = session.scalars(select(Job).where(running, PROMOTION.jobs))
    numbers = {*incoming_versions(session), *(PROMOTION.request_of(job).version for job in promotions)}
    newest = select(func.max(Version.version)).scalar_subquery()  # held by the gate, or rolled back
    likely = Version.version.in_(numbers) | Version.version.in_([newest, live and live.parent])
    versions = select(Version.weights_key).where(likely).order_by(Version.version.not_in(numbers))
    candidates = select(Artifact.key).join(Job).where(running, Artifact.name == "weights")
    keys = [live.weights_key if live else None, *session.scalars(versions), *session.scalars(candidates)]
    return [key for key in keys if key]
