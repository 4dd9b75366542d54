"""Where `is_match` begins in one search: by the gallery's own items if it has enough, else by its version."""

from dataclasses import dataclass
from math import ceil

from reidloop_engine.evaluation.calibration import RATES, Calibration, pairs_needed
from reidloop_engine.evaluation.metrics import FALSE_MATCH_RATE
from reidloop_engine.index import Vectors
from reidloop_engine.index.gallery import GalleryIndex
from reidloop_engine.index.labels import Filter
from reidloop_engine.matching.profile import FEWEST_PEOPLE, Alarm, Profile
from reidloop_services.errors import InvalidError
from reidloop_services.galleries.schemas import Verdict
from reidloop_services.models.tables import Version
from reidloop_services.models.thresholds import pairs_behind, threshold_for

HIGHEST = 0.999  # so that an enrolled file matches itself
NO_THRESHOLD = "The version had no evaluation set and the gallery has too few people, so nothing is a match."
GIVE_IDS = "Enrol more people, each under a person id."


@dataclass(frozen=True)
class Rates:
    """What a search asks for. With neither, the default false-match rate holds."""

    false_match_rate: float | None = None
    false_alarm_rate: float | None = None

    def __post_init__(self) -> None:
        if self.false_match_rate is not None and self.false_alarm_rate is not None:
            raise InvalidError("invalid_request", "Give false_match_rate or false_alarm_rate, and not both.")


def verdict_for(
    version: Version,
    index: GalleryIndex,
    profile: Profile,
    query: Vectors,
    wanted: Filter,
    rates: Rates,
    until: float,
) -> Verdict:
    """Strangers are measured up to that time on the monotonic clock."""
    if (rate := rates.false_alarm_rate) is None:
        found = _of_pairs(profile, rates.false_match_rate) or _of_version(
            version, profile, rates.false_match_rate
        )
    elif alarm := profile.alarm(index, query, rate, wanted, until):
        found = _of_strangers(alarm, rate)
    else:
        found = _from_version(version, index, profile, rate, wanted)
    if found.threshold is not None:
        found.threshold = min(round(found.threshold, 4), HIGHEST)
    return found


def _of_pairs(profile: Profile, wanted: float | None) -> Verdict | None:
    rate = next((one for one in RATES if one <= (wanted or FALSE_MATCH_RATE)), None)
    if not (rate and profile.calibration and profile.calibration.pairs >= pairs_needed(rate)):
        return None
    threshold = profile.calibration.threshold(rate)
    return Verdict(threshold=threshold, false_match_rate=rate, calibrated=True, calibrated_on="gallery")


def _of_version(version: Version, profile: Profile, wanted: float | None) -> Verdict:
    if not (found := threshold_for(version, wanted)):
        return Verdict(threshold=None, note=NO_THRESHOLD)
    note = None
    if not found.calibrated:
        note = (
            f"The threshold is provisional. It rests on at most {pairs_behind(version):,} pairs of two "
            f"people, and this rate needs {pairs_needed(found.false_match_rate):,}. {GIVE_IDS}"
        )
    elif profile.centring:
        note = f"The threshold is an estimate, from the version's for scores that are not centred. {GIVE_IDS}"
    return Verdict(
        threshold=profile.carry(found.threshold),
        false_match_rate=found.false_match_rate,
        calibrated=note is None,
        calibrated_on="version",
        note=note,
    )


def _of_strangers(alarm: Alarm, rate: float) -> Verdict:
    note = (
        f"The threshold is an estimate. It rests on {alarm.strangers:,} items of {alarm.people:,} people, "
        f"and this rate needs {pairs_needed(rate):,} items of {ceil(1 / rate):,} people."
    )
    return Verdict(
        threshold=alarm.threshold,
        false_alarm_rate=rate,
        calibrated=alarm.supports(rate),
        calibrated_on="gallery",
        note=None if alarm.supports(rate) else note,
    )


def _from_version(
    version: Version, index: GalleryIndex, profile: Profile, rate: float, wanted: Filter
) -> Verdict:
    """As if each item were an independent chance of a false match."""
    if version.threshold is None:
        return Verdict(threshold=None, note=NO_THRESHOLD)
    threshold, how = (
        profile.carry(version.threshold),
        "is the version's for one pair, and does not hold this rate",
    )
    if version.calibration:
        pairs, how = Calibration(**version.calibration), "is an estimate from the version's pairs"
        threshold = pairs.estimate(rate / max(1, len(index.ids_of(wanted))))
        if (tenth := profile.tenth(index)) is not None:  # on an unseen site, everybody looks more alike
            threshold = 1 - (1 - threshold) * (1 - tenth) / max(1 - pairs.threshold(0.1), 1 - HIGHEST)
    return Verdict(
        threshold=threshold,
        false_alarm_rate=rate,
        calibrated_on="version",
        note=f"The threshold {how}. Fewer than {FEWEST_PEOPLE} people with person ids could be measured.",
    )
