"""What a version knows of its own scores. `galleries.matching.threshold_for` makes thresholds of that."""

from dataclasses import asdict

from reidloop_engine.evaluation.calibration import USUAL_THRESHOLD, Calibration, pairs_needed
from reidloop_engine.evaluation.metrics import FALSE_MATCH_RATE
from reidloop_services.db.base import Json
from reidloop_services.models.schemas import Threshold
from reidloop_services.models.tables import Version


def calibration_of(version: Version) -> Calibration:
    """Every version has one. Where none is stored, it is the usual curve, which rests on no pairs."""
    if version.calibration:
        return Calibration(**version.calibration)
    # Earlier releases stored one threshold.
    return Calibration.through(USUAL_THRESHOLD if version.threshold is None else version.threshold)


def calibration_columns(measured: Calibration | None, continues: Version | None = None) -> Json:
    """What a new version stores. One that had no evaluation set borrows from the version it continues."""
    if measured:
        return {"threshold": measured.threshold(), "calibration": asdict(measured)}
    if continues:
        return {"threshold": continues.threshold, "calibration": continues.calibration, "threshold_pairs": 0}
    return {}


def thresholds_of(version: Version) -> list[Threshold]:
    """The most lenient first."""
    calibration, pairs = calibration_of(version), pairs_behind(version)
    is_single = version.threshold is not None and not version.calibration
    return [
        Threshold(
            false_match_rate=rate,
            threshold=calibration.threshold(rate),
            calibrated=pairs is None or pairs >= pairs_needed(rate),
        )
        for rate in ([FALSE_MATCH_RATE] if is_single else calibration.rates)
    ]


def pairs_behind(version: Version) -> int | None:
    """How many its thresholds rest on, at most: 0 if they are borrowed or assumed, and None if not known."""
    stored = version.threshold_pairs
    if not version.calibration:
        return 0 if version.threshold is None else stored
    is_few = stored is not None and stored < pairs_needed(FALSE_MATCH_RATE)
    return stored if is_few else calibration_of(version).pairs
