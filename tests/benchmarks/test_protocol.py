import pytest

from benchmarks.protocol import run_protocol, seconds_by_name
from benchmarks.results import Run, Update
from tests.support.deployment import FIRST
from tests.support.files import read_folder, zipped


def test_averages_and_forgetting_count_a_site_from_its_own_update():
    def update(site, **scores):
        learned, training = list("abc"[: "abc".index(site) + 1]), {"steps": 1, "precision": "float32"}
        return Update(site, learned, True, scores, scores, 10, {"train": 7, "evaluate": 2}, training, None)

    updates = [
        update("a", a=70, b=90, u=10),
        update("b", a=74, b=50, u=20),
        update("c", a=69, b=51, c=30, u=30),
    ]
    run = Run(["u"], {"name": "quick", "seed": 0}, updates=updates)
    assert run.forgetting() == {"a": 5, "b": -1}
    assert (
        "| c | 69.0 / 69.0 | 51.0 / 51.0 | 30.0 / 30.0 | 30.0 / 30.0 | 50.0 / 50.0 | 30.0 / 30.0 |"
        in run.markdown()
    )
    assert "| c | 7 | 2 | 10 | 30% |" in run.markdown()


def test_stages_of_one_name_add_up():
    def stage(name, start, end):
        return {"name": name, "started_at": f"2026-03-01T12:{start}Z", "finished_at": f"2026-03-01T12:{end}Z"}

    stages = [stage("evaluate", "00:00", "04:30"), stage("evaluate", "04:30", "04:37")]
    skipped = {"name": "style", "started_at": None, "finished_at": None}
    assert seconds_by_name([skipped, *stages]) == {"style": 0, "evaluate": 277}


@pytest.mark.slow
@pytest.mark.parametrize("service", ["embedded"], indirect=True)
def test_the_protocol_reports_the_services_own_scores(service, sites, tmp_path):
    for name in "ac":
        (tmp_path / f"{name}.zip").write_bytes(zipped(read_folder(sites[name])))
    run = run_protocol(service.client, tmp_path, ["a"], ["c"], "quick", FIRST, service.processes[0].pid)
    (update,) = run.updates
    assert update.map == {name: scores["map"] for name, scores in service.client.model()["metrics"].items()}
    assert (set(update.map), len(update.stage_seconds)) == ({"a", "c"}, 8)
    assert update.peak_gigabytes is not None
    assert f"| {update.outside_training} |" in run.markdown()
