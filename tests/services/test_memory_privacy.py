from dataclasses import replace

import pytest

from reidloop_engine.errors import RecipeError
from reidloop_services.core.paging import Paging
from reidloop_services.updates.views import list_domains, list_memory
from tests.support.jobs import accept, work
from tests.support.learning import TINY_OPTIONS, footage, go_live, start
from tests.support.modes import embedded_only

pytestmark = embedded_only


def upload(context, name, *changes, people=12):
    files = footage(name, range(people))
    return accept(context, name, files, recipe="quick", set=[*TINY_OPTIONS["set"], *changes])


def privacy(context, name):
    return list_memory(context, name, Paging(), None).privacy


def test_every_update_stores_an_audit_that_tells_a_mix_from_a_copy(context):
    go_live(context, start(context, "mixed"))
    go_live(context, upload(context, "copied", "memory.start=kmeans", "memory.max_similarity=null"))

    mixed, copied = privacy(context, "mixed"), privacy(context, "copied")
    assert (mixed.audited, mixed.audit.flagged, mixed.audit.ceiling) == (True, False, 0.8)
    assert mixed.audit.copying.highest_likeness <= 0.8
    assert (copied.audit.flagged, copied.audit.copying.copies) == (True, 8)
    assert "no ceiling" in copied.note


def test_dynamic_memory_compares_with_the_stored_scores_of_earlier_sites(context, monkeypatch):
    scores = iter([40, 60])
    monkeypatch.setattr("reidloop_engine.memory.building.probe_score", lambda *_: next(scores))
    monkeypatch.setattr("reidloop_engine.memory.building.PROBE_PEOPLE", 3)
    go_live(context, upload(context, "hard", "memory.dynamic=true"))
    job = work(context, upload(context, "easy", "memory.dynamic=true"))
    details = next(stage.details for stage in job.stages if stage.name == "condense")
    assert (details["difficulty"], details["people"]) == ({"score": 60, "share": 0.5}, 2)


@pytest.mark.parametrize(
    "changes",
    [
        ["memory.epochs=0"],
        ["memory.start=random"],
        ["memory.masked=false"],
        ["train.multi_source=true"],
        ["memory.matching_weight=0", "memory.identity_weight=0", "memory.feature_weight=0"],
    ],
    ids=lambda changes: changes[0],
)
def test_recipes_that_keep_photographs_are_refused_at_upload(context, changes):
    with pytest.raises(RecipeError, match="engine's benchmarks"):
        upload(context, "a", *changes)
    assert not list_domains(context, Paging()).items


def test_an_operator_can_refuse_recipes_without_a_low_enough_ceiling(context):
    strict = replace(context, settings=context.settings.model_copy(update={"max_memory_similarity": 0.8}))
    for recipe, changes in [("paper-small", []), ("default", ["memory.max_similarity=0.9"])]:
        with pytest.raises(RecipeError, match="REIDLOOP_MAX_MEMORY_SIMILARITY"):
            accept(strict, "a", footage("a"), recipe=recipe, set=changes)
    assert accept(strict, "a", footage("a"), recipe="default").state == "queued"
