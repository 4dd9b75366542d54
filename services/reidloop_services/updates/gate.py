"""Whether a candidate may go live by itself."""

from collections.abc import Collection, Mapping
from statistics import fmean
from typing import NamedTuple

from reidloop_services.domains.tables import ScoreKind
from reidloop_services.models.schemas import GateCheck, GateDecision
from reidloop_services.settings import Settings


class Change(NamedTuple):
    """The score on one site, before and with the candidate."""

    before: float
    after: float
    kind: ScoreKind = "labelled"

    @property
    def gain(self) -> float:
        return self.after - self.before

    def __str__(self) -> str:
        unit = "mAP" if self.kind == "labelled" else "in its label-free score"
        return f"from {self.before:.1f} to {self.after:.1f} {unit}"


def decide(
    settings: Settings,
    domain: str,
    changes: Mapping[str, Change],
    learned: Collection[str],
    *,
    first: bool,
    mapped: Mapping[str, Change] | None = None,
    together: Collection[str] = (),
) -> GateDecision:
    """`learned` are the sites that the parent knows. Before the `first` is the untrained backbone.

    `mapped` is what a gallery of the parent's vectors would score, where such a gallery exists.
    """
    checks, trained = [], (*together, domain)
    for name in trained:
        if name not in changes:
            reason = f"{name} is not measurable: its evaluation set is gone."
            checks.append(GateCheck(passed=False, reason=reason, domain=name))
        elif first:
            own = changes[name]
            reason = f"{name} goes {own}; it must beat the untrained backbone."
            checks.append(GateCheck(passed=own.gain > 0 or own.after == 100, reason=reason, domain=name))
        elif name not in learned:
            least = settings.gate_min_gain
            reason = f"{name} goes {changes[name]}; a new site must gain at least {least:g}."
            checks.append(GateCheck(passed=changes[name].gain >= least, reason=reason, domain=name))
    for name in (name for name in learned if name in changes):
        most = settings.gate_max_forgetting
        reason = f"{name} goes {changes[name]}; a learned site may lose at most {most:g}."
        checks.append(GateCheck(passed=-changes[name].gain <= most, reason=reason, domain=name))
    unseen = [change for name, change in changes.items() if name not in (*trained, *learned)]
    for kind in sorted({change.kind for change in unseen}):  # the two kinds of score share no mean
        alike, most = [one for one in unseen if one.kind == kind], settings.gate_max_unseen_drop
        mean = Change(fmean(one.before for one in alike), fmean(one.after for one in alike), kind)
        reason = f"The unseen sites' mean goes {mean}; it may lose at most {most:g}."
        checks.append(GateCheck(passed=-mean.gain <= most, reason=reason))
    if own_sites := {name: change for name, change in (mapped or {}).items() if name in (*trained, *learned)}:
        worst, most = min(own_sites, key=lambda name: own_sites[name].gain), settings.gate_max_mapping_loss
        reason = f"A gallery without images goes {own_sites[worst]} on {worst}; it may lose at most {most:g}."
        checks.append(GateCheck(passed=-own_sites[worst].gain <= most, reason=reason, domain=worst))
    return GateDecision(passed=all(check.passed for check in checks), checks=checks)


def hold(decision: GateDecision, reason: str) -> GateDecision:
    return GateDecision(passed=False, checks=[*decision.checks, GateCheck(passed=False, reason=reason)])
