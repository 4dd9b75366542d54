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
from reidloop_services.updates.gate import Shortfall

ScoresBySet = Mapping[str, float]  # newest set first


def shortfalls(session: Session, number: int, kinds: Mapping[str, ScoreKind]) -> dict[str, Shortfall]:
    """For each site of `kinds`, in that kind of score. It leaves out those where this version is best."""
    lineage = _lineage(session, number)
    scores: dict[str, dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    rows = select(Domain.name, EvaluationSet.kind, EvaluationSet.id, Score.version, Score.map)
    rows = rows.select_from(Score).join(EvaluationSet).join(Domain).order_by(EvaluationSet.created_at.desc())
    for site, kind, set_id, version, score in session.execute(rows):
        if kinds.get(site) == kind:
            scores[site][version][set_id] = score
    found = {site: _shortfall(site, kind, lineage, scores[site]) for site, kind in kinds.items()}
    return {site: shortfall for site, shortfall in found.items() if shortfall}


def references(session: Session, number: int, site: str) -> list[int]:
    """The versions that an estimate can count from, oldest first, and without this one.

    They go back to the last that was scored on the site, or whose loss was accepted. Counting from one
    version lets an estimate's noise in once, where a sum of each update's own would let it add up.
    """
    on_site = select(Score.version).join(EvaluationSet).join(Domain).where(Domain.name == site)
    scored, found = set(session.scalars(on_site)), []
    for version in takewhile(lambda one: _has_learned(one, site), _lineage(session, number)):
        found.append(version.version)
        if version.version in scored or _was_accepted(version, site):
            break
    return found[:0:-1]


def estimated_shortfall(session: Session, site: str, reference: int, loss: float) -> Shortfall:
    """Of a candidate that is estimated to lie `loss` below the reference."""
    best, points = shortfalls(session, reference, {site: "labelled"}).get(site, (reference, 0))
    return Shortfall(best, points + loss)


def _lineage(session: Session, number: int) -> list[Version]:
    """Newest first."""
    known = select(Version).where(Version.version <= number).options(selectinload(Version.domains))
    versions = {version.version: version for version in session.scalars(known)}
    lineage = [versions[number]]
    while (parent := lineage[-1].parent) is not None:
        lineage.append(versions[parent])
    return lineage


def _shortfall(
    site: str, kind: ScoreKind, lineage: Sequence[Version], scores: Mapping[int, ScoresBySet]
) -> Shortfall | None:
    """Scores on different sets cannot be compared, so across a change of set the losses are added up."""
    child, *ancestors = lineage
    latest, lead, best = scores.get(child.version, {}), 0.0, None
    for ancestor in takewhile(lambda version: _has_learned(version, site), ancestors):
        if _was_accepted(child, site):
            break
        own = scores.get(ancestor.version, {})
        if (direct := _lead(own, latest)) is not None:
            lead = direct
        elif (step := _lead(own, scores.get(child.version, {}))) is not None:
            lead += step
        elif kind == "labelled" and (checks := _checks(child, site)):
            # The gate's own figure already counts from the best of all earlier versions.
            total, version = (
                lead + (checks[0].loss_from_best or 0),
                checks[0].best_version or ancestor.version,
            )
            return Shortfall(version, total) if total > (best.points if best else 0) else best
        if lead > (best.points if best else 0):
            best = Shortfall(ancestor.version, lead)
        child = ancestor
    return best


def _has_learned(version: Version, site: str) -> bool:
    return any(entry.name == site and not entry.deleted for entry in version.domains)


def _lead(earlier: ScoresBySet, later: ScoresBySet) -> float | None:
    """By how much the earlier version is better, on the newest set that scored both."""
    return next((earlier[set_id] - score for set_id, score in later.items() if set_id in earlier), None)


def _checks(version: Version, site: str) -> list[GateCheck]:
    """Those that bound the site's loss."""
    checks = GateDecision(**version.gate).checks
    return [one for one in checks if one.domain == site and one.loss_from_best is not None]


def _was_accepted(version: Version, site: str) -> bool:
    """A version that went live against its check had its loss accepted by someone."""
    return any(not one.passed for one in _checks(version, site))
