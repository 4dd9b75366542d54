"""How replies look in a terminal."""

from reidloop.cli.views import show_jobs


def test_a_listed_job_shows_its_first_unfinished_stage_and_the_time_that_it_has_left(capsys):
    totals = [
        {"name": "train", "parts": 1, "parts_done": 1, "progress": 1},
        {"name": "evaluate", "parts": 3, "parts_done": 1, "progress": 0.4},
        {"name": "publish", "parts": 1, "parts_done": 0, "progress": 0},
    ]
    job = {"id": "a", "kind": "update", "domain": "harbour", "state": "running", "eta_seconds": 600}
    show_jobs([job | {"stage_totals": totals}])
    shown = capsys.readouterr().out
    assert "about 10 minutes left" in shown
    assert "evaluate 40%" in shown
