"""What versions and their jobs say of a site that is being deleted. Its rows of scores go with it anyway."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from reidloop_services.db.base import Json
from reidloop_services.jobs.tables import Job
from reidloop_services.models.tables import Version

GONE = "This check was of a site that has since been deleted."


def forget_site(session: Session, name: str) -> None:
    """A later site of that name must inherit neither its figures nor its having been learned."""
    for version, job in session.execute(select(Version, Job).join(Job, Job.id == Version.job_id)).all():
        for learned in version.domains:
            learned.deleted |= learned.name == name
        if version.mapping:
            version.mapping = {site: scores for site, scores in version.mapping.items() if site != name}
        version.gate = _without(name, version.gate)
        if job.result and job.result.get("gate"):
            job.result = job.result | {"gate": _without(name, job.result["gate"])}


def _without(name: str, gate: Json) -> Json:
    def quotes_it(check: Json) -> bool:
        in_words = check["reason"].startswith(f"{name} goes ") or f" mAP on {name};" in check["reason"]
        return bool(check.get("domain") == name or in_words)  # earlier releases name it only in words

    checks = [{"passed": one["passed"], "reason": GONE} if quotes_it(one) else one for one in gate["checks"]]
    return gate | {"checks": checks}
