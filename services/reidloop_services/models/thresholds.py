"""Where `is_match` begins, for a version and a false-match rate."""

from reidloop_engine.evaluation.calibration import Calibration, pairs_needed
from reidloop_engine.evaluation.metrics import FALSE_MATCH_RATE
from reidloop_services.errors import InvalidError
from reidloop_services.models.schemas import Threshold
from reidloop_services.models.tables import Version


def thresholds_of(version: Version) -> list[Threshold]:
    """The most lenient first. None at all where it had no evaluation set."""
    if version.calibration:
        calibration = Calibration(**version.calibration)
        by_rate = {rate: calibration.threshold(rate) for rate in calibration.rates}
    else:  # earlier releases stored one
        by_rate = {} if version.threshold is None else {FALSE_MATCH_RATE: version.threshold}
    pairs = pairs_behind(version)
    return [
        Threshold(
            false_match_rate=rate, threshold=value, calibrated=pairs is None or pairs >= pairs_needed(rate)
        )
        for rate, value in by_rate.items()
    ]


def pairs_behind(version: Version) -> int | None:
    """How many its thresholds rest on, at most. None where that is not known."""
    if (stored := version.threshold_pairs) and (
        stored < pairs_needed(FALSE_MATCH_RATE) or not version.calibration
    ):
        return stored
    return Calibration(**version.calibration).pairs if version.calibration else None


def threshold_for(version: Version, rate: float | None) -> Threshold | None:
    """A rate between two calibrated ones gets the stricter."""
    if not (calibrated := thresholds_of(version)):
        return None
    wanted = FALSE_MATCH_RATE if rate is None else rate
    if found := next((one for one in calibrated if one.false_match_rate <= wanted), None):
        return found
    raise InvalidError(
        "rate_not_calibrated",
        f"Version {version.version} is calibrated down to a false-match rate of "
        f"{calibrated[-1].false_match_rate:g}. Ask for no less, or upload a larger evaluation set.",
    )
