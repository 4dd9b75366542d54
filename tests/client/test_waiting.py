"""`--wait`, `--timeout`, `--require-promoted`, and errors for programs."""

import json
import tomllib
from pathlib import Path

import httpx
import pytest

from reidloop import Client, ReidloopError
from tests.client.replies import BROKEN, job, refusal

RUNNING = job("running", "ingest")
LIVE = job("succeeded", "cut", "cut", "ingest", model_version=2, promoted=True)
HELD = job("succeeded", "ingest", model_version=2, promoted=False, gate={"passed": False, "checks": []})


def test_waiting_outlasts_a_restart_and_shows_stages_that_come_later(scripted, command):
    scripted(RUNNING, BROKEN, httpx.Response(502), refusal(503), refusal(429, 60), RUNNING, LIVE)
    printed = command("models", "promote", 2, "--wait", "--yes")
    assert printed.err.count("Trying again") == 1
    assert printed.err.index("job j1") < printed.err.index("cut") < printed.err.index("ingest")
    assert "2 of 2 done" in printed.err
    assert "Version 2 went live" in printed.out


@pytest.mark.parametrize(
    ("later", "options", "code", "polls"),
    [
        (RUNNING, ["--timeout", 3], "timeout", 30),
        (BROKEN, ["--timeout", 3], "unreachable", 3),
        (BROKEN, ["--timeout", 1000], "unreachable", 501),
        (BROKEN, ["--wait"], "unreachable", 301),
        (refusal(404), ["--wait"], "busy", 1),
    ],
)
def test_a_wait_ends_by_its_deadline_and_names_the_job(scripted, command, later, options, code, polls):
    requests = scripted(RUNNING, later)
    printed = command("update", "a", "--json", *options, status=1)
    error = json.loads(printed.out)
    assert (error["code"], error["job_id"], len(requests) - 1) == (code, "j1", polls)
    assert "reidloop jobs wait j1" in printed.err
    assert max(request.extensions["timeout"]["read"] for request in requests[1:]) <= 30


def test_a_short_job_is_seen_to_end_at_once_and_a_long_one_is_asked_after_twice_a_second(scripted):
    requests = scripted(RUNNING)
    for seconds, polls in ((0.2, range(5, 7)), (100, range(200, 240))):
        requests.clear()
        with pytest.raises(TimeoutError):
            Client().wait("j1", timeout=seconds)
        assert len(requests) in polls


def test_a_wrong_address_is_not_waited_for(scripted):
    requests = scripted(BROKEN)
    with pytest.raises(ReidloopError, match="does not answer"):
        Client().wait("j1")
    assert len(requests) == 1


def test_a_restart_just_after_the_job_does_not_hide_its_outcome(scripted, command):
    scripted(RUNNING, LIVE, BROKEN)
    assert "Version 2 went live" in command("update", "a", "--wait").out


def test_a_log_gets_the_estimate_once_and_the_outcome_comes_before_its_reasons(scripted, command):
    gate = {"passed": False, "checks": [{"passed": False, "reason": "It lost 9 mAP."}]}
    held = job("succeeded", "train", model_version=2, promoted=False, gate=gate)
    scripted(RUNNING, *(job("running", "train", eta_seconds=left) for left in (1800, 900)), held, BROKEN)
    printed = command("update", "a", "--wait")
    assert (printed.err.count("The job has"), "about 30 minutes left" in printed.err) == (1, True)
    assert printed.out.startswith("The gate held version 2.")
    assert "It lost 9 mAP." in printed.out


@pytest.mark.parametrize("start", ["update a", "jobs wait j1", "jobs retry j1"])
@pytest.mark.parametrize(("end", "status"), [(LIVE, 0), (HELD, 1)])
def test_a_held_version_fails_where_promotion_is_required(scripted, command, start, end, status):
    scripted(RUNNING, end)
    printed = command(*start.split(), "--require-promoted", "--json", status=status)
    assert json.loads(printed.out)["result"] == end.json()["result"]


def test_a_held_version_is_otherwise_a_success(scripted, command):
    scripted(RUNNING, HELD)
    command("update", "a", "--wait", "--json")


@pytest.mark.parametrize(
    ("arguments", "reply", "code", "http_status", "status"),
    [
        ("jobs", refusal(409), "busy", 409, 1),
        ("jobs", BROKEN, "unreachable", None, 1),
        ("jobs", httpx.Response(200, html="<p>Sign in to the proxy"), "http_error", 200, 1),
        ("jobs list --limit 0", BROKEN, "invalid_usage", None, 2),
        ("jobs show ..", BROKEN, "invalid_usage", None, 1),
        ("update a --no-train --require-promoted", BROKEN, "invalid_usage", None, 2),
        ("update a --no-promote --require-promoted", BROKEN, "invalid_usage", None, 2),
        ("audit --csv no/such/folder", httpx.Response(200), "file_error", None, 1),
    ],
)
def test_with_json_an_error_is_json(scripted, command, arguments, reply, code, http_status, status):
    scripted(reply)
    printed = command(*arguments.split(), "--json", status=status)
    error = json.loads(printed.out)
    assert (error["code"], error["status"]) == (code, http_status)
    assert error["detail"] in printed.err
    assert command(*arguments.split(), status=status).out == ""


def test_the_command_prints_the_release(command):
    release = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").out == f"reidloop {release}\n"
