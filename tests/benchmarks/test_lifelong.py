import json
from dataclasses import replace

import pytest

from benchmarks import cache, lifelong, trials
from benchmarks.cache import Stage
from benchmarks.lifelong import Baseline, as_baseline, load_recipe
from benchmarks.sites import Sites, SmallerSites
from benchmarks.stream import Stream
from benchmarks.studies import STUDIES
from reidloop.sites import as_assignments
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.training.trainer import Trainer
from reidloop_engine.update import learn_site
from tests.support.deployment import TINY
from tests.support.files import zipped
from tests.support.learning import footage

SETTINGS = as_assignments(
    TINY | {"network.transformer_blocks": 1, "train.steps": 2, "train.learning_rate": 1e-3}
)


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    for name in "abu":
        (folder / f"{name}.zip").write_bytes(zipped(footage(name, range(8))))
    return Stream(Sites(folder, folder / "cache"), ["a", "b"], load_recipe("quick", SETTINGS), Pretrained())


def test_a_stage_runs_once_for_its_settings_and_inputs(tmp_path):
    runs = []

    def doubled(number):
        first = Stage(tmp_path, "first", number, lambda: runs.append(number) or number)
        return Stage(tmp_path, "second", None, lambda value: 2 * value, (first,)).value()

    assert ([doubled(1), doubled(2), doubled(1)], runs) == ([2, 4, 2], [1, 2])


def test_the_cached_stages_give_the_model_that_the_engine_learns(stream):
    learned, stream = None, replace(stream, order=["a", "b", "b"])
    for site in stream.order:
        learned = learn_site(
            site, stream.sites.open(stream.sites.pack(site, "train")), stream.recipe, learned
        )
    assert stream.model(2).value().trained.embedder.to_bytes() == learned.embedder.to_bytes()


def test_a_training_that_was_stopped_goes_on_from_its_last_save(stream, monkeypatch):
    stage, steps = stream.changed("train.steps=4", "memory.checkpoints=3").model(0), []
    whole, take_step = stage.value().trained, Trainer.take_step
    stage.path.unlink()

    def stopping_once(trainer, batches):
        steps.append(trainer.step)
        if steps == [0, 1, 2]:
            raise InterruptedError
        return take_step(trainer, batches)

    monkeypatch.setattr(cache, "SAVE_SECONDS", 0)
    monkeypatch.setattr(Trainer, "take_step", stopping_once)
    with pytest.raises(InterruptedError):
        stage.value()
    resumed = stage.value().trained
    assert steps == [0, 1, 2, 2, 3]
    assert [one.to_bytes() for one in (resumed.embedder, *resumed.checkpoints)] == [
        one.to_bytes() for one in (whole.embedder, *whole.checkpoints)
    ]
    assert not [*stage.folder.glob("*.unfinished")]


def test_the_command_writes_figures_a_table_and_a_plot(stream, tmp_path):
    sites = stream.sites
    lifelong.main(sites.archives, sites.cache, tmp_path / "run", "quick", SETTINGS, seen="a,b", unseen="u")
    first, last = json.loads((tmp_path / "run.json").read_text())["updates"]
    assert (list(first["map"]), list(last["map"])) == (["a", "u"], ["a", "b", "u"])
    assert f"| b | {last['map']['a']:.1f} /" in (tmp_path / "run.md").read_text()
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_baselines_share_the_first_model_and_joint_training_gets_as_many_images(stream):
    tuned, raw, joint = (as_baseline(stream, baseline) for baseline in Baseline)
    assert stream.model(0).path == tuned.model(0).path == raw.model(0).path
    assert [stage.name for stage in tuned.model(1).inputs] == ["train"]
    assert raw.model(1).path != stream.model(1).path
    streamed = sum(stream.model(update).value().images for update in (0, 1))
    assert joint.joint_model().value().images == pytest.approx(streamed, abs=8), "to half a batch"


def test_every_row_of_a_study_is_a_recipe_of_its_own():
    for study in STUDIES.values():
        recipes = {load_recipe("default", changes) for changes in study.rows.values()}
        assert len(recipes) == len(study.rows)


def test_every_row_of_a_trial_is_a_recipe_of_its_own():
    augmented = ([*trials.DEX_BASELINE, *changes] for changes in ([], *trials.AUGMENTATIONS.values()))
    assert (
        len({load_recipe("paper-small", changes) for changes in (*trials.REPLAYS.values(), *augmented)}) == 8
    )


def test_another_seed_of_an_update_keeps_its_inputs_and_gives_another_model(stream):
    first, same, other = stream.model(1), stream.reseeded(1, 0), stream.reseeded(1, 1)
    assert same.path == first.path
    assert [stage.path for stage in other.inputs] == [stage.path for stage in first.inputs]
    assert other.value().trained.embedder.to_bytes() != first.value().trained.embedder.to_bytes()


def test_a_trials_curve_ends_at_the_models_own_score(stream):
    model = stream.model(0)
    assert trials.curve(stream, model, "a").endswith(f"{stream.scores(model, 'a').value().map:.1f}\n")


def test_a_smaller_site_keeps_its_tests_and_each_persons_cameras(stream):
    whole = stream.sites
    smaller = SmallerSites(whole.archives, whole.cache, people=3, images_per_person=2)
    assert smaller.pack("a", "evaluation") == whole.pack("a", "evaluation")
    ours, theirs = (sites.open(sites.pack("a", "train")) for sites in (smaller, whole))
    assert len(ours) == 6 < len(theirs)
    assert {*ours.labels} == {*theirs.only([*theirs.by_person][:3]).labels}
