import pytest

from reidloop_engine.evaluation.intervals import Interval
from reidloop_services.settings import Settings
from reidloop_services.updates.gate import Change, decide

GOOD = {"new": Change(20, 40), "old": Change(70, 65), "unseen-1": Change(50, 35), "unseen-2": Change(50, 45)}


def failures(changes, learned=("old",), first=False, **settings):
    decision = decide(Settings(**settings), "new", changes, learned, first=first)
    reasons = [check.reason for check in decision.checks if not check.passed]
    assert decision.passed == (not reasons)
    return reasons


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"new": Change(20, 19.9)}, "new goes from 20.0 to 19.9 mAP; a new site must gain at least 0."),
        ({"old": Change(70, 64.9)}, "old goes from 70.0 to 64.9 mAP; a learned site may lose at most 5."),
        (
            {"unseen-2": Change(50, 44)},
            "The unseen sites' mean goes from 50.0 to 39.5 mAP; it may lose at most 10.",
        ),
    ],
)
def test_each_limit_holds_a_candidate_and_says_why(changed, reason):
    assert failures(GOOD) == []
    assert failures(GOOD | changed) == [reason]


def test_the_limits_are_settings():
    assert len(failures(GOOD, gate_min_gain=21, gate_max_forgetting=4, gate_max_unseen_drop=9)) == 3


def test_the_first_version_need_only_beat_the_untrained_backbone():
    assert failures({"new": Change(20, 21)}, (), first=True, gate_min_gain=50) == []
    assert "untrained backbone" in failures({"new": Change(20, 20)}, (), first=True)[0]


def test_new_footage_of_a_learned_site_is_judged_as_forgetting():
    assert failures({"new": Change(70, 68)}, ["new"]) == []


def test_a_candidate_that_could_not_be_scored_on_its_own_site_is_held():
    assert "not measurable" in failures({"old": Change(70, 70)})[0]


def test_a_label_free_score_is_called_so_and_shares_no_mean_with_map():
    changes = GOOD | {"new": Change(20, 19, "label-free"), "unseen-3": Change(90, 79, "label-free")}
    assert failures(changes) == [
        "new goes from 20.0 to 19.0 in its label-free score; a new site must gain at least 0.",
        "The unseen sites' mean goes from 90.0 to 79.0 in its label-free score; it may lose at most 10.",
    ]


@pytest.mark.parametrize(
    ("after", "interval", "passed", "conclusive", "words"),
    [
        (69, Interval(-2, 0, 300, 900), True, True, "between -2.0 and +0.0 (900 queries of 300 people)."),
        (66, Interval(-8, 0, 50, 100), True, False, "it may miss the limit"),
        (64.5, Interval(-6.9, -4, 100, 200), True, False, "the miss is small and may be chance"),
        (63, Interval(-8, -6, 300, 900), False, True, "between -8.0 and -6.0"),
        (64.5, Interval(-8, -3, 50, 100), False, False, "it may meet the limit"),
        (50, Interval(-40, 0, 20, 20), False, False, "it may meet the limit"),
        (10, Interval(-90, 30, 2, 4), False, False, "too few queries to judge by (4 queries of 2 people)"),
        (64.5, Interval(-6.9, -4, 2, 4), False, False, "too few queries"),
        (70, Interval(0, 0, 2, 4), True, False, "too few queries"),
    ],
)
def test_only_a_narrow_interval_excuses_a_miss(after, interval, passed, conclusive, words):
    changes = {"old": Change(70, after, interval=interval)}
    (check,) = decide(Settings(), "old", changes, ["old"], first=False).checks
    assert (check.passed, check.conclusive, check.interval.low) == (passed, conclusive, interval.low)
    assert words in check.reason
    assert decide(Settings(gate_max_doubt=0), "old", changes, ["old"], first=False).passed == (after >= 65)


def test_an_excused_site_hides_no_other_that_maps_badly():
    mapped = {
        "new": Change(70, 64.1, interval=Interval(-6.9, -4.9, 100, 200)),
        "old": Change(70, 64.3, interval=Interval(-6.1, -5.3, 900, 2000)),
    }
    last = decide(Settings(), "new", GOOD, ["old"], first=False, mapped=mapped).checks[-1]
    assert (last.passed, last.domain) == (False, "old")


@pytest.mark.parametrize(
    ("estimates", "passed", "words"),
    [({"old": 5}, True, "an estimate"), ({"old": 5.1}, False, "an estimate"), ({}, True, "was not checked")],
)
def test_a_learned_site_with_no_score_is_estimated_or_named_as_unchecked(estimates, passed, words):
    decision = decide(Settings(), "new", {"new": GOOD["new"]}, ["old"], first=False, estimates=estimates)
    assert (decision.passed, words in decision.checks[-1].reason) == (passed, True)
