"""The gate, which decides whether a new version may go live by itself."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from statistics import fmean
from typing import Literal, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reidloop_engine.evaluation.metrics import Interval, mean_interval, shortened
from reidloop_services.core.settings import Settings
from reidloop_services.jobs.tables import Job
from reidloop_services.models.schemas import GateCheck, GateDecision, IntervalView, NewFootage
from reidloop_services.models.tables import Score, Version
from reidloop_services.sites.tables import Domain, EvaluationSet, ScoreKind
from reidloop_services.updates.model_import import BRINGING

ScoresBySet = Mapping[str, float]  # newest set first


class Shortfall(NamedTuple):
    """How far a version lies below a site's best version."""

    best_version: int
    points: float


class Change(NamedTuple):
    """The score on one site, before and with the candidate."""

    before: float
    after: float
    kind: ScoreKind = "labelled"
    interval: Interval | None = None  # of the gain; None where an earlier release measured it
    on: Literal["stored set", "new footage"] | None = None  # for a known site that the update learned

    @property
    def gain(self) -> float:
        return self.after - self.before

    def reaches(self, least: float, doubt: float) -> bool:
        """A miss is put down to chance only if the interval also rules out a miss of more than `doubt`.

        A wide interval thus excuses nothing, or a small site would let a ruined model through.
        """
        ends = self.interval
        is_excused = ends is not None and not ends.too_few and least - doubt <= ends.low < least <= ends.high
        return self.gain >= least or is_excused

    def __str__(self) -> str:
        unit = "mAP" if self.kind == "labelled" else "in its label-free score"
        return f"from {self.before:.1f} to {self.after:.1f} {unit}" + (
            f" on its {self.on}" if self.on else ""
        )


def decide(
    settings: Settings,
    domain: str,
    changes: Mapping[str, Change],
    learned: Collection[str],
    *,
    first: bool,
    after_starter: bool = False,
    mapped: Mapping[str, Change] | None = None,
    together: Collection[str] = (),
    footage: Mapping[str, Change] | None = None,
    estimates: Mapping[str, float] | None = None,
    shortfalls: Mapping[str, Shortfall] | None = None,
    estimated_shortfalls: Mapping[str, Shortfall] | None = None,
    brought: Mapping[int, float] | None = None,
) -> GateDecision:
    """`learned` are the sites that the parent knows. The `first` must beat the starter, or else the backbone.

    `footage` is on people held out of the upload, for the sites whose `changes` are on an earlier set.
    `mapped` is what a gallery of the parent's vectors would score, where such a gallery exists.
    `estimates` are of the mAP lost on learned sites that keep no evaluation set.
    `shortfalls` are of the learned sites on which the parent is not the best version.
    `estimated_shortfalls` are the candidate's own, where it was compared with a version before its parent.
    `brought` is the estimated loss since a version, in a lineage that began with a brought model.
    """
    estimates, shortfalls, footage = estimates or {}, shortfalls or {}, footage or {}
    checks = [_on_new_footage(name, change, settings) for name, change in footage.items()]
    trained, doubt = (*together, domain), settings.gate_max_doubt

    def check(change: Change, least: float, reason: str, site: str | None = None) -> None:
        checks.append(_weighed(change, least, change.reaches(least, doubt), reason, site))

    for name in trained:
        if name not in changes and name in learned and name in estimates:
            continue  # its estimate judges it below
        if (own := changes.get(name)) is None:
            reason = f"{name} is not measurable: its evaluation set is gone."
            checks.append(GateCheck(passed=False, reason=reason, domain=name))
        elif first:
            rival = "the starter" if after_starter else "the untrained backbone"
            reason = f"{name} goes {own}; it must beat {rival}."
            checks.append(_weighed(own, 0, own.gain > 0 or own.after == 100, reason, name))
        elif name not in learned:
            least = settings.gate_min_gain
            check(own, least, f"{name} goes {own}; a new site must gain at least {least:g}.", name)
    for name in (name for name in learned if name in changes):
        checks.append(_remembered(name, changes[name], shortfalls.get(name), footage.get(name), settings))
    for name in (name for name in learned if name not in changes):
        loss, below = estimates.get(name), (estimated_shortfalls or {}).get(name)
        if loss is not None and not below and (of_parent := shortfalls.get(name)):
            below = of_parent._replace(points=of_parent.points + loss)
        if loss is not None or name not in trained:
            checks.append(_estimated(name, loss, below, settings.gate_max_forgetting))
    checks += (_of_brought(*one, settings.gate_max_forgetting) for one in (brought or {}).items())
    unseen = [change for name, change in changes.items() if name not in (*trained, *learned)]
    for kind in sorted({change.kind for change in unseen}):  # the two kinds of score share no mean
        mean, most = _mean([one for one in unseen if one.kind == kind]), settings.gate_max_unseen_drop
        check(mean, -most, f"The unseen sites' mean goes {mean}; it may lose at most {most:g}.")
    if own_sites := {name: change for name, change in (mapped or {}).items() if name in (*trained, *learned)}:
        most = settings.gate_max_mapping_loss
        name, own = min(own_sites.items(), key=lambda item: (item[1].reaches(-most, doubt), item[1].gain))
        check(
            own, -most, f"A gallery without images goes {own} on {name}; it may lose at most {most:g}.", name
        )
    return GateDecision(passed=all(one.passed for one in checks), checks=checks)


def hold(decision: GateDecision, reason: str) -> GateDecision:
    return GateDecision(passed=False, checks=[*decision.checks, GateCheck(passed=False, reason=reason)])


def _on_new_footage(site: str, change: Change, settings: Settings) -> GateCheck:
    """A quiet week gains about nothing, and holds out few people, so a loss that may be chance passes."""
    most, ends = settings.gate_max_forgetting, change.interval
    reason = f"{site} goes {change}; it may lose at most {most:g} there, and must not be clearly worse."
    if ends and ends.high < (least := min(0, settings.gate_min_gain)):
        return _weighed(change, least, False, reason, site)
    passed = bool(ends and ends.too_few) or change.reaches(-most, settings.gate_max_doubt)
    return _weighed(change, -most, passed, reason, site)


def _remembered(
    site: str, change: Change, shortfall: Shortfall | None, footage: Change | None, settings: Settings
) -> GateCheck:
    """The limit and the doubt both count from the best, so that excused misses cannot add up either."""
    most, behind = settings.gate_max_forgetting, shortfall.points if shortfall else 0
    least, loss = behind - most, max(0, behind - change.gain)
    passed = change.reaches(least, settings.gate_max_doubt)
    reason = f"{site} goes {change}; a learned site may lose at most {most:g}."
    if shortfall and loss:
        reason = (
            f"{site} goes {change}, which is {loss:.1f} below its best, in version {shortfall.best_version}; "
            f"a learned site may lose at most {most:g} from its best."
        )
    if not passed and change.gain >= 0 and most >= 0:  # holding it would keep a worse version live
        passed, least = True, 0
        reason += " It passes, since it is no worse than its parent."
    elif not passed and footage and _outweighs(footage, change, least):
        passed = True
        reason += " It passes, since it is no worse on its new footage."
    return _with_best(_weighed(change, least, passed, reason, site), loss, shortfall)


def _outweighs(footage: Change, stored: Change, least: float) -> bool:
    """Enough other people rule out a ruined model, so only a sure miss on the stored set then counts.

    Tracks never outweigh people with ids.
    """
    is_sound = footage.interval is not None and not footage.interval.too_few and footage.gain >= 0
    may_be_chance = stored.interval is not None and stored.interval.high >= least
    return is_sound and may_be_chance and footage.kind in ("labelled", stored.kind)


def _with_best(check: GateCheck, loss: float, shortfall: Shortfall | None) -> GateCheck:
    check.loss_from_best, check.best_version = shortened(loss), shortfall.best_version if shortfall else None
    return check


def _estimated(site: str, loss: float | None, shortfall: Shortfall | None, most: float) -> GateCheck:
    if loss is None:  # holding would stop every later update
        reason = f"{site} was not checked: it has no photographs to score on, and no estimate was made."
        return GateCheck(passed=True, reason=reason, domain=site)
    reason = (
        f"{site} keeps no photographs to score on, so its loss is an estimate from drawn people: "
        f"about {loss:.1f} mAP."
    )
    total = shortfall.points if shortfall else loss
    if shortfall:
        reason += f" It lies about {total:.1f} below its best, in version {shortfall.best_version}."
    reason += f" A learned site may lose at most {most:g}{' from its best' if shortfall else ''}."
    passed = total <= most
    if not passed:
        reason += " The estimate counts a change for the better too, such as a new lineage."
    return _with_best(
        GateCheck(passed=passed, reason=reason, domain=site, estimated_loss=loss), total, shortfall
    )


def _of_brought(version: int, loss: float, most: float) -> GateCheck:
    reason = (
        f"The brought model's own sites are not here to score on, so their loss is an estimate from drawn "
        f"people: about {loss:.1f} mAP since version {version}. They may lose at most {most:g}."
    )
    if loss > most:
        reason += " The estimate counts a change for the better too."
    check = GateCheck(passed=loss <= most, reason=reason, estimated_loss=shortened(loss))
    return _with_best(check, loss, Shortfall(version, loss))


def _mean(alike: Sequence[Change]) -> Change:
    known = [(one.gain, one.interval) for one in alike if one.interval]
    return Change(
        fmean(one.before for one in alike),
        fmean(one.after for one in alike),
        alike[0].kind,
        mean_interval(known) if len(known) == len(alike) else None,
    )


def _weighed(change: Change, least: float, passed: bool, reason: str, site: str | None) -> GateCheck:
    """The check, with how sure it is."""
    if (ends := change.interval) is None:
        return GateCheck(passed=passed, reason=reason, domain=site, new_footage=_as_new_footage(change))
    conclusive = not ends.too_few and (ends.low >= least if passed else ends.high < least)
    sample = _sample(ends, change.kind)
    if ends.too_few:
        weight = f"There are too few queries to judge by ({sample}), so this may be chance."
    else:
        weight = f"The change is between {ends.low:+.1f} and {ends.high:+.1f} ({sample})"
        if conclusive:
            weight += "."
        elif passed and change.gain < least:
            weight += ", so the miss may be chance."
        else:
            weight += f", so it may {'miss' if passed else 'meet'} the limit on other people."
    return GateCheck(
        passed=passed,
        reason=f"{reason} {weight}",
        domain=site,
        interval=IntervalView.model_validate(ends),
        conclusive=conclusive,
        new_footage=_as_new_footage(change),
    )


def _as_new_footage(change: Change) -> NewFootage | None:
    if change.on != "new footage":
        return None
    return NewFootage(
        score=shortened(change.after),
        parent_score=shortened(change.before),
        kind=change.kind,
        interval=IntervalView.model_validate(change.interval) if change.interval else None,
    )


def _sample(ends: Interval, kind: ScoreKind) -> str:
    if kind == "label-free":
        return f"{ends.people:,} tracks"
    people = "1 person" if ends.people == 1 else f"{ends.people:,} people"
    return f"{ends.queries:,} {'query' if ends.queries == 1 else 'queries'} of {people}"


# How far a version lies below each site's best, so that the gate sees small losses that add up. Only the
# versions that led to it count. One that was held or rolled back is not what it was learned from.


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


def brought_references(session: Session, number: int) -> list[int]:
    """Likewise for what a brought model knew, and with this version. Other lineages have none."""
    lineage = _lineage(session, number)
    lineage = lineage[: 1 + next((at for at, one in enumerate(lineage) if one.fresh), len(lineage))]
    if not BRINGING.includes(session.get_one(Job, lineage[-1].job_id)):
        return []
    found = []
    for version in lineage:
        found.append(version.version)
        if _was_accepted(version, None):
            break
    return found[::-1]


def brought_shortfall(session: Session, reference: int, loss: float) -> Shortfall:
    """A reference that stands in for a pruned version brings its own loss, so that pruning excuses none."""
    for own in _checks(session.get_one(Version, reference), None):
        if own.passed and own.best_version is not None:
            return Shortfall(own.best_version, (own.loss_from_best or 0) + loss)
    return Shortfall(reference, loss)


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


def _checks(version: Version, site: str | None) -> list[GateCheck]:
    """Those that bound the site's loss or, with no site, that of what a brought model knew."""
    checks = GateDecision(**version.gate).checks
    return [one for one in checks if one.domain == site and one.loss_from_best is not None]


def _was_accepted(version: Version, site: str | None) -> bool:
    """A version that went live against its check had its loss accepted by someone."""
    return any(not one.passed for one in _checks(version, site))
