import pytest
from sqlalchemy import delete, select, update

from reidloop_engine.evaluation.metrics import Interval
from reidloop_services.core.settings import Settings
from reidloop_services.models.service import get_model, live_number
from reidloop_services.models.tables import Score, Version
from reidloop_services.sites.evaluation_sets import discard_evaluation_set
from reidloop_services.sites.tables import EvaluationSet, Upload
from reidloop_services.updates.gate import Change, Shortfall, decide, references, shortfalls
from reidloop_services.updates.personal_data import forget_site
from tests.support.jobs import work
from tests.support.learning import footage, go_live, start, start_update
from tests.support.lineage import add_learned_version
from tests.support.modes import embedded_only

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
        (64.5, Interval(-6.9, -4, 100, 200), True, False, "the miss may be chance"),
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


def check_of_old(behind, loss=None, interval=None, estimate=None):
    """`behind` is what `shortfalls` gives. The parent scores 50."""
    changes = {"new": GOOD["new"]} | (
        {} if loss is None else {"old": Change(50, 50 - loss, interval=interval)}
    )
    figures = {"estimates": {"old": estimate}, "shortfalls": behind}
    return decide(Settings(), "new", changes, ["old"], first=False, **figures).checks[-1]


@pytest.mark.parametrize(
    ("behind", "figures", "passed", "words"),
    [
        (4, {"loss": 1}, True, "which is 5.0 below its best, in version 1"),
        (4, {"loss": 1.1}, False, "may lose at most 5 from its best"),
        (4, {"loss": 1.1, "interval": Interval(-2.9, 0.7, 100, 200)}, True, "may be chance"),
        (6.5, {"loss": 1.1, "interval": Interval(-1.9, 1.7, 100, 200)}, False, "7.6 below its best"),
        (20, {"loss": -1}, True, "no worse than its parent"),
        (4, {"estimate": 3.1}, False, "about 7.1 below its best, in version 1"),
        (4, {"estimate": 2.9}, False, "about 6.9 below its best"),
    ],
)
def test_a_learned_sites_loss_counts_from_its_best(behind, figures, passed, words):
    check = check_of_old({"old": Shortfall(1, behind)}, **figures)
    assert (check.passed, check.best_version) == (passed, 1)
    assert check.loss_from_best == pytest.approx(behind + figures.get("loss", figures.get("estimate")))
    assert words in check.reason


def behind(context, kind="labelled"):
    with context.db.read() as session:
        return shortfalls(session, live_number(session), {"old": kind})


def judge_and_add(context, loss=None, estimate=None, live=True):
    """Each version brings another evaluation set, whose scores say nothing about those on the last."""
    check = check_of_old(behind(context), loss, estimate=estimate)
    version = add_learned_version(context, "old", live=live, map=50 - (loss or 0))
    with context.db.write() as session:
        session.get(Version, version.version).gate = {"passed": check.passed, "checks": [check.model_dump()]}
        if loss is not None:
            own = session.scalar(select(Score.evaluation_set_id).filter_by(version=version.version))
            scores = dict.fromkeys(("map", "rank1", "rank5", "rank10", "minp", "threshold"), 50)
            session.add(Score(version=version.parent, evaluation_set_id=own, **scores))
    return check.passed


@embedded_only
@pytest.mark.parametrize("figure", ["loss", "estimate"])
def test_small_losses_cannot_add_up_even_if_the_set_changes_or_is_gone(context, figure):
    add_learned_version(context, "old")
    assert judge_and_add(context, **{figure: 4.9})
    assert not any(judge_and_add(context, live=False, **{figure: 4.9}) for _ in range(5))


@embedded_only
def test_estimates_count_from_the_last_version_that_was_scored_or_accepted(context):
    def add_unscored(estimate):
        passed = judge_and_add(context, estimate=estimate)
        with context.db.write() as session:
            session.execute(delete(Score).where(Score.version > 1))
        with context.db.read() as session:
            return passed, references(session, live_number(session), "old")

    add_learned_version(context, "old")
    found = [add_unscored(estimate) for estimate in (2, 2.9, 2.9, 2.9)]
    assert found == [(True, [1]), (True, [1, 2]), (False, []), (True, [4])]
    assert behind(context) == {"old": Shortfall(4, 2.9)}


@pytest.mark.parametrize(("estimate", "passed"), [(2, True), (6, False)])
def test_new_footage_of_a_learned_site_with_no_set_is_judged_by_its_estimate(estimate, passed):
    (check,) = decide(Settings(), "old", {}, ["old"], first=False, estimates={"old": estimate}).checks
    assert (check.passed, check.estimated_loss) == (passed, estimate)
    (check,) = decide(Settings(), "old", {}, ["old"], first=False).checks
    assert (check.passed, "not measurable" in check.reason) == (False, True)


@embedded_only
def test_regulars_are_learned_with_no_set_and_estimated_from_the_last_scored_version(context, monkeypatch):
    def update_with(*losses):
        """The estimates since the parent, and since the reference."""
        left = iter(losses)
        monkeypatch.setattr("reidloop_services.updates.stages.evaluate.estimate_loss", lambda *_: next(left))
        (check,) = work(context, start_update(context, "a", footage("a"))).result["gate"]["checks"]
        return check["passed"], check["estimated_loss"], check["loss_from_best"], check["best_version"]

    go_live(context, start(context, "a"))
    with context.db.write() as session:
        found = session.scalars(select(EvaluationSet)).one()
        upload = session.get(Upload, found.upload_id)
        upload.train_people = [*upload.train_people, *found.people]
        discard_evaluation_set(session, found)
    assert update_with(2.9) == (True, 2.9, 2.9, None)
    assert update_with(2.9, 3.5) == (True, 2.9, 3.5, 1)
    with context.db.write() as session:
        session.get(Version, 1).weights_key = None
    assert update_with(2.9, 3) == (False, 2.9, 5.9, 1), "version 2 stands in, with its own 2.9"


@embedded_only
def test_the_best_is_among_the_versions_that_led_to_the_live_one(context):
    add_learned_version(context, "old")
    for loss in (-10, 3, -20):
        judge_and_add(context, loss)
    judge_and_add(context, -30, live=False)
    assert behind(context) == {}
    with context.db.write() as session:
        session.execute(update(Version).values(live=False))
        session.get(Version, 3).live = True
    assert behind(context) == {"old": Shortfall(2, 3)}, "the rollback forgets version 4, and not version 2"
    assert behind(context, "label-free") == {}
    with context.db.write() as session:
        forget_site(session, "old")
    assert behind(context) == {}


@embedded_only
def test_promoting_a_held_version_accepts_its_loss(context):
    add_learned_version(context, "old")
    assert [judge_and_add(context, loss) for loss in (4, 4, 4)] == [True, False, True]
    assert behind(context) == {"old": Shortfall(3, 4)}


@embedded_only
def test_an_update_is_judged_from_the_best_version_of_its_lineage(context):
    go_live(context, start(context, "a"))
    go_live(context, start(context, "b"))
    with context.db.write() as session:
        own = select(EvaluationSet.id).where(EvaluationSet.domain.has(name="a")).scalar_subquery()
        session.execute(update(Score).filter_by(version=1, evaluation_set_id=own).values(map=200))
        session.execute(update(Score).filter_by(version=2, evaluation_set_id=own).values(map=199))
        session.get(Version, 2).gate = {"passed": True, "checks": []}
    result = work(context, start(context, "c")).result
    (check,) = (one for one in result["gate"]["checks"] if one["domain"] == "a")
    assert check["best_version"] == 1
    assert check["loss_from_best"] == pytest.approx(200 - get_model(context, 3).metrics["a"].map, abs=0.01)
    assert "below its best, in version 1" in check["reason"]


@pytest.mark.parametrize(
    ("gain", "low", "high", "people", "passed"),
    [
        (20, 12, 28, 40, True),
        (-2, -9, 5, 40, True),
        (-2, -3, -1, 40, False),
        (-8, -17, 1, 40, False),
        (-8, -30, 14, 4, True),
        (-60, -80, -20, 10, False),
    ],
)
def test_the_gate_weighs_new_footage_beside_the_stored_set(gain, low, high, people, passed):
    footage = {"old": Change(70, 70 + gain, "labelled", Interval(low, high, people, people), "new footage")}
    for stored, holds in ((90, False), (80, True)):
        decision = decide(
            Settings(), "old", {"old": Change(90, stored)}, ["old"], first=False, footage=footage
        )
        assert [one.passed for one in decision.checks] == [passed, not holds]
    assert [one.new_footage and one.new_footage.score for one in decision.checks] == [70 + gain, None]


@pytest.mark.parametrize(
    ("gain", "people", "kind", "high", "passed"),
    [
        (2, 40, "labelled", 1, True),
        (-1, 40, "labelled", 1, False),
        (2, 10, "labelled", 1, False),
        (2, 40, "label-free", 1, False),
        (2, 40, "labelled", -6, False),
    ],
)
def test_sound_new_footage_outweighs_a_stored_miss_that_may_be_chance(gain, people, kind, high, passed):
    stored = {"old": Change(70, 61, "labelled", Interval(-19, high, 40, 40))}
    footage = {"old": Change(70, 70 + gain, kind, Interval(-6, 9, people, people), "new footage")}
    assert decide(Settings(), "old", stored, ["old"], first=False, footage=footage).passed == passed
