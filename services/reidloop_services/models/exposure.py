"""What a version's weights show of who was trained on, as each site's audit measured it."""

from pydantic import BaseModel, Field
from sqlalchemy import select

from reidloop_engine.audit.report import Estimate
from reidloop_services.context import Context
from reidloop_services.domains.tables import Memory
from reidloop_services.models.tables import Version, VersionDomain


class Exposure(BaseModel):
    domain: str
    measured_on_version: int | None = Field(
        description="The one that learned the site, while its footage was there"
    )
    auc: Estimate | None = Field(
        description="Of telling trained people from held-out ones. Null if not measured"
    )

    def __str__(self) -> str:
        if self.auc is None:
            return f"Whether the weights show who was trained on at {self.domain} was not measured."
        return (
            f"Given photographs from the footage of {self.domain}, version {self.measured_on_version} "
            f"tells who was trained on with an AUC of {self.auc.value:.2f} "
            f"({self.auc.low:.2f} to {self.auc.high:.2f}), where 0.5 is guessing and 1 is certainty."
        )


def exposures_of(context: Context, number: int) -> list[Exposure]:
    audits = (
        select(VersionDomain.name, Version.version, Memory.audit["weights"])
        .select_from(VersionDomain)
        .outerjoin(Memory, Memory.id == VersionDomain.memory_id)
        .outerjoin(Version, Version.job_id == Memory.job_id)
        .where(VersionDomain.version == number)
    )
    with context.db.read() as session:
        rows = session.execute(audits.order_by(VersionDomain.position)).all()
    found = ((site, version, (weights or {}).get("auc")) for site, version, weights in rows)
    return [
        Exposure(domain=site, measured_on_version=version if auc else None, auc=auc)
        for site, version, auc in found
    ]
