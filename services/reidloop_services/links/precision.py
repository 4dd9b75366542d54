"""How many of a site's links are right, from an operator's answers."""

import math
from collections.abc import Sequence
from itertools import takewhile

from reidloop_engine.evaluation.metrics import shortened
from reidloop_services.links.schemas import LinkPrecision, LinkSummary
from reidloop_services.links.tables import Answer

Z = 1.96


def summarise(upload_id: str | None, answers: Sequence[Answer | None]) -> LinkSummary:
    """`answers` are in the links' random order. Links picked out further down would bias the sample."""
    sample = [answer == "same" for answer in takewhile(bool, answers) if answer != "unsure"]
    return LinkSummary(
        upload_id=upload_id,
        proposed=len(answers),
        answered=sum(map(bool, answers)),
        sample=len(sample),
        precision=wilson_interval(sum(sample), len(sample)) if sample else None,
    )


def wilson_interval(right: int, count: int) -> LinkPrecision:
    centre = (right + Z**2 / 2) / (count + Z**2)
    reach = Z * math.sqrt(right * (count - right) / count + Z**2 / 4) / (count + Z**2)
    value, low, high = (
        abs(shortened(100 * share, 1)) for share in (right / count, centre - reach, centre + reach)
    )
    return LinkPrecision(value=value, low=low, high=high)
