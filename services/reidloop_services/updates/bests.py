"""How far a version lies below each site's best, so that the gate sees small losses that add up.

Only the versions that led to it count. One that was held or rolled back is not what it was learned from.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reidloop_services.domains.tables import Domain, EvaluationSet, ScoreKind
from reidloop_services.models.schemas import GateCheck, GateDecision
from reidloop_services.models.tables import Score, Version
from reidloop_services.updates.gate import HARMLESS_ESTIMATE, Shortfall

ScoresBySet = Mapping[str, float]  # newest set first


def shortfalls(session: Session, number: int, kinds: Mapping[str, ScoreKind]) -> dict[str, Shortfall]:
    """For each site of `kinds`, in that kind of score. It leaves out those where this version is best."""
    known = select(Version).where(Version.version <= number).options(selectinload(Version.domains))
    versions = {version.version: version for version in session.scalars(known)}
    lineage = [versions[number]]
    while (parent := lineage[-1].parent) is not None:
        lineage.append(versions[parent])

    scores: dict[str, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    rows = select(Domain.name, EvaluationSet.kind, EvaluationSet.id, Score.version, Score.map)
    rows = rows.select_from(Score).join(EvaluationSet).join(Domain).order_by(EvaluationSet.created_at.desc())
    for site, kind, set_id, version, score in session.execute(rows):
        if kinds.get(site) == kind:
            scores[site][version][set_id] = score
    found = {site: _shortfall(site, kind, lineage, scores[site]) for site, kind in kinds.items()}
    return {site: shortfall for site, shortfall in found.items() if shortfall}


def _shortfall(
    site: str, kind: ScoreKind, lineage: Sequence[Version], scores: Mapping[int, ScoresBySet]
) -> Shortfall | None:
    """Scores on different sets cannot be compared, so across a change of set the losses are added up."""
    child, *ancestors = lineage
    latest, lead, best = scores.get(child.version, {}), 0.0, None
    for ancestor in takewhile(lambda version: _has_learned(version, site), ancestors):
        checks = [one for one in GateDecision(**child.gate).checks if one.domain == site]
        if any(not one.passed and one.loss_from_best is not None for one in checks):
            break  # it went live against this check, so someone accepted the loss
        own = scores.get(ancestor.version, {})
        if (direct := _lead(own, latest)) is not None:
            lead = direct
        elif (step := _lead(own, scores.get(child.version, {}))) is not None:
            lead += step
        elif kind == "labelled":
            lead += _estimated_loss(checks)
        if lead > (best.points if best else 0):
            best = Shortfall(ancestor.version, lead)
        child = ancestor
    return best


def _has_learned(version: Version, site: str) -> bool:
    return any(entry.name == site and not entry.deleted for entry in version.domains)


def _lead(earlier: ScoresBySet, later: ScoresBySet) -> float | None:
    """By how much the earlier version is better, on the newest set that scored both."""
    return next((earlier[set_id] - score for set_id, score in later.items() if set_id in earlier), None)


def _estimated_loss(checks: Sequence[GateCheck]) -> float:
    """Harmless updates have estimates too. Added up whole, those would soon hold every candidate."""
    return sum(max(0, (one.estimated_loss or 0) - HARMLESS_ESTIMATE) for one in checks)
