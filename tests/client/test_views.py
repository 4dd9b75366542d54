"""How replies look in a terminal."""

from reidloop.cli.views import show_jobs


def test_a_listed_job_shows_the_progress_of_all_of_a_stages_parts(capsys):
    stages = [
        {"name": "train", "state": "succeeded", "progress": 1},
        {"name": "evaluate", "state": "succeeded", "progress": 1},
        {"name": "evaluate", "state": "running", "progress": 0.2},
        {"name": "evaluate", "state": "queued", "progress": 0},
        {"name": "publish", "state": "queued", "progress": 0},
    ]
    show_jobs([{"id": "a", "kind": "update", "domain": "harbour", "state": "running", "stages": stages}])
    assert "evaluate 40%" in capsys.readouterr().out
