"""Where a match begins. `threshold_for` gives the thresholds of search, grouping and erasure."""

from math import ceil
from typing import NamedTuple, Self

from reidloop_engine.evaluation.calibration import RATES, Calibration, pairs_needed
from reidloop_engine.evaluation.metrics import FALSE_MATCH_RATE
from reidloop_engine.search import Vectors
from reidloop_engine.search.flat import Filter
from reidloop_engine.search.index import GalleryIndex
from reidloop_engine.search.profile import FEWEST_PEOPLE, Profile, tenth_among
from reidloop_services.core.errors import InvalidError
from reidloop_services.galleries.schemas import Verdict
from reidloop_services.models.service import calibration_of, pairs_behind
from reidloop_services.models.tables import Version

HIGHEST = 0.999  # so that an enrolled file matches itself
COPY = 0.99  # One file reaches it with itself, even if only one of the two vectors was made in 8 bits.
FALSE_ALARM_RATE = 0.05
GIVE_IDS = f"To measure it here, give person ids to more of these items, of {FEWEST_PEOPLE} people at least."


class Rates(NamedTuple):
    """What a threshold is to hold. With both, it is the more lenient of the two."""

    false_match_rate: float | None = None
    false_alarm_rate: float | None = None

    @classmethod
    def asked(cls, false_match_rate: float | None, false_alarm_rate: float | None) -> Self:
        if false_match_rate is None:
            return cls(false_alarm_rate=false_alarm_rate or FALSE_ALARM_RATE)
        if false_alarm_rate is not None:
            raise InvalidError("invalid_request", "Give false_match_rate or false_alarm_rate, and not both.")
        return cls(false_match_rate)


FOR_SEARCH = Rates(false_alarm_rate=FALSE_ALARM_RATE)
FOR_GROUPING = Rates(false_match_rate=FALSE_MATCH_RATE)
# For listing the candidates of an erasure, where a miss costs more than a stranger. It chooses nobody.
FOR_ERASURE = Rates(false_match_rate=0.01, false_alarm_rate=FALSE_ALARM_RATE)


class Searched(NamedTuple):
    """One search of a gallery."""

    gallery: GalleryIndex
    profile: Profile
    query: Vectors  # centred, where the gallery's items are
    wanted: Filter
    until: float  # on the monotonic clock, for measuring strangers


class Unindexed(NamedTuple):
    """Plain vectors that are compared outside a gallery's index."""

    sample: Vectors  # a few hundred at most, each of another person as far as is known
    total: int

    def tenth(self, calibration: Calibration) -> float | None:
        return tenth_among(self.sample, calibration.threshold())


def threshold_for(version: Version, rates: Rates, among: Searched | Unindexed | None = None) -> Verdict:
    """Measured on the searched gallery where it has person ids enough, and else estimated from the version.

    Among nothing, it is for the plain score of one pair. The caller must not hold the index's lock.
    """
    verdicts, searched = [], among if isinstance(among, Searched) else None
    if rate := rates.false_match_rate:
        verdicts.append(_of_pairs(searched, rate) or _estimated_for_pairs(version, among, rate))
    if among and (rate := rates.false_alarm_rate):
        verdicts.append(_of_strangers(searched, rate) or _estimated_for_a_search(version, among, rate))
    found = min(verdicts, key=lambda one: one.threshold)
    found.threshold = min(round(found.threshold, 4), HIGHEST)
    return found


def _of_pairs(searched: Searched | None, wanted: float) -> Verdict | None:
    rate = next((one for one in RATES if one <= wanted), None)
    calibration = searched.profile.calibration(searched.gallery) if searched else None
    if not (rate and calibration and calibration.pairs >= pairs_needed(rate)):
        return None
    threshold = calibration.threshold(rate)
    return Verdict(threshold=threshold, false_match_rate=rate, calibrated=True, calibrated_on="gallery")


def _of_strangers(searched: Searched | None, rate: float) -> Verdict | None:
    if searched is None:
        return None
    alarm = searched.profile.alarm(searched.gallery, searched.query, rate, searched.wanted, searched.until)
    if alarm is None:
        return None
    note = (
        f"The threshold is an estimate. It rests on {alarm.strangers:,} items of {alarm.people:,} people, "
        f"and this rate needs {pairs_needed(rate):,} items of {ceil(1 / rate):,} people."
    )
    if alarm._replace(share=1).supports(rate):
        note = f"The threshold is an estimate. It was measured among {alarm.share:.1%} of the items searched."
    return Verdict(
        threshold=alarm.threshold,
        false_alarm_rate=rate,
        calibrated=alarm.supports(rate),
        calibrated_on="gallery",
        note=None if alarm.supports(rate) else note,
    )


def _estimated_for_pairs(version: Version, among: Searched | Unindexed | None, wanted: float) -> Verdict:
    """A rate between two calibrated ones gets the stricter."""
    calibration = calibration_of(version)
    if not (rate := next((one for one in calibration.rates if one <= wanted), None)):
        raise InvalidError(
            "rate_not_calibrated",
            f"Version {version.version} is calibrated down to a false-match rate of "
            f"{calibration.rates[-1]:g}. Ask for no less, or upload a larger evaluation set.",
        )
    threshold = calibration.threshold(rate)
    if isinstance(among, Unindexed):
        threshold = max(threshold, _moved(threshold, calibration, among.tenth(calibration)))
    elif among and among.profile.centring(among.gallery):  # the version's is for plain scores
        threshold = _moved(threshold, calibration, among.profile.tenth)
    return Verdict(threshold=threshold, false_match_rate=rate, calibrated_on="version", note=_note(version))


def _estimated_for_a_search(version: Version, among: Searched | Unindexed, rate: float) -> Verdict:
    """As if each item were an independent chance of a false match."""
    calibration = calibration_of(version)
    if isinstance(among, Unindexed):
        items, tenth = among.total, among.tenth(calibration)
    else:
        with among.gallery.lock:
            items, tenth = among.gallery.count_of(among.wanted), among.profile.tenth
    threshold = _moved(calibration.estimate(rate / max(1, items)), calibration, tenth)
    return Verdict(threshold=threshold, false_alarm_rate=rate, calibrated_on="version", note=_note(version))


def _moved(threshold: float, calibration: Calibration, tenth: float | None) -> float:
    """Everybody looks more alike on a site that the model has not seen, and less alike once centred."""
    if tenth is None:
        return threshold
    return 1 - (1 - threshold) * (1 - tenth) / max(1 - calibration.threshold(0.1), 1 - HIGHEST)


def _note(version: Version) -> str:
    pairs = pairs_behind(version)
    basis = f", which rests on {pairs:,} pairs" if pairs else ", which no evaluation set has measured"
    return f"The threshold is an estimate from the version's{'' if pairs is None else basis}. {GIVE_IDS}"
