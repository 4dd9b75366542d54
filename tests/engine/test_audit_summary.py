"""The three answers that an audit's figures lead to."""

from dataclasses import replace

import pytest

from reidloop_engine.audit.report import (
    CARRIED_OVER,
    Attack,
    Audit,
    Copying,
    Estimate,
    Linkage,
    Membership,
    Presence,
    Resemblance,
)
from reidloop_engine.audit.summary import summarise_audit

CHANCE = Estimate(0.51, 0.44, 0.58)
FAILED = Attack(CHANCE, Estimate(1.0, 0.0, 2.0))
COPYING = Copying(0, 0.77, Resemblance(0.4, 0.66, 0.3, 0.2, 0.2), None)
LINKAGE = Linkage(5.0, 2.0, 1.2, 80)
MEMBERSHIP = Membership(200, 200, FAILED, FAILED, FAILED)
NOBODY = Presence(80, 80, CHANCE)
HARMLESS = Audit(0.8, False, 500, 0, COPYING, LINKAGE, MEMBERSHIP, [], presence=NOBODY, weights=NOBODY)
LOW, UNKNOWN, MODERATE, HIGH = "low", "unknown", "moderate", "high"


def by_pixels(**changes):
    return {"membership": replace(MEMBERSHIP, by_pixels=replace(FAILED, **changes))}


@pytest.mark.parametrize(
    ("changes", "overall", "each"),
    [
        ({}, LOW, [LOW, LOW, LOW]),
        ({"copying": replace(COPYING, copies=1)}, HIGH, [HIGH, LOW, LOW]),
        ({"linkage": replace(LINKAGE, model=92.0)}, HIGH, [LOW, HIGH, LOW]),
        (
            {"linkage": replace(LINKAGE, pretrained=30.0), "presence": None},
            MODERATE,
            [LOW, MODERATE, UNKNOWN],
        ),
        ({"linkage": Linkage(100.0, 50.0, 25.0, 4)}, HIGH, [LOW, HIGH, LOW]),
        ({"linkage": Linkage(100.0, 100.0, 100.0, 1)}, UNKNOWN, [LOW, UNKNOWN, LOW]),
        ({"linkage": Linkage(10.0, 10.0, 10.0, 10)}, UNKNOWN, [LOW, UNKNOWN, LOW]),
        (by_pixels(auc=Estimate(0.98, 0.97, 0.99)) | {"presence": None}, HIGH, [LOW, LOW, HIGH]),
        (by_pixels(true_positives=Estimate(5.0, 1.0, 9.0)), MODERATE, [LOW, LOW, MODERATE]),
        ({"presence": Presence(80, 80, Estimate(0.9, 0.85, 0.95))}, HIGH, [LOW, LOW, HIGH]),
        ({"presence": Presence(20, 20, Estimate(0.58, 0.4, 0.76))}, UNKNOWN, [LOW, LOW, UNKNOWN]),
        ({"weights": Presence(80, 80, Estimate(0.7, 0.62, 0.78))}, MODERATE, [LOW, LOW, MODERATE]),
        ({"weights": None}, UNKNOWN, [LOW, LOW, UNKNOWN]),
        ({"membership": replace(MEMBERSHIP, by_regression=None)}, UNKNOWN, [LOW, LOW, UNKNOWN]),
        (
            {"membership": replace(MEMBERSHIP, by_regression=Attack(Estimate(1, 1, 1), None))},
            HIGH,
            [LOW, LOW, HIGH],
        ),
        ({"presence": Presence(80, 0, None)}, UNKNOWN, [LOW, LOW, UNKNOWN]),
        ({"membership": Membership(0, 0, None, None)}, UNKNOWN, [LOW, LOW, UNKNOWN]),
        ({"notes": [f"9 {CARRIED_OVER}"]}, UNKNOWN, [LOW, UNKNOWN, UNKNOWN]),
        ({"notes": [f"9 {CARRIED_OVER}"], "ceiling": None}, UNKNOWN, [UNKNOWN] * 3),
        ({"copying": None, "linkage": None, "membership": None}, UNKNOWN, [UNKNOWN] * 3),
    ],
)
def test_the_worst_answer_decides_and_what_is_not_measured_is_never_low(changes, overall, each):
    summary = summarise_audit(replace(HARMLESS, **changes))
    assert (summary.risk, [one.risk for one in summary.findings]) == (overall, each)
    assert all((one.answer == "Not measured") == (one.risk == UNKNOWN) for one in summary.findings)


def test_one_figure_is_the_highest_and_each_says_which_way_is_safer():
    figures = [figure for one in summarise_audit(HARMLESS).findings for figure in one.figures]
    assert [one.value for one in figures if "highest" in one.name.lower()] == ["0.77"]
    assert all(one.meaning and "safer" in one.direction for one in figures)


@pytest.mark.parametrize(("people", "whom"), [(1, "its person"), (20, "anyone in its group")])
def test_the_likenesses_name_whom_an_image_was_compared_with(people, whom):
    looks = summarise_audit(replace(HARMLESS, people_per_image=people)).findings[0]
    assert [whom in figure.meaning for figure in looks.figures] == [True] * 4
