"""The metrics, and the requests' log."""

import json
import re
from dataclasses import replace
from pathlib import Path

import structlog
from prometheus_client.parser import text_string_to_metric_families

from reidloop_services.core.logs import configure_logging
from reidloop_services.ops.metrics import record_run
from tests.support.deployment import open_context
from tests.support.files import person_folders, picture, zipped
from tests.support.jobs import accept, claim, pass_through
from tests.support.learning import add_version
from tests.support.lineage import add_learned_version
from tests.support.modes import both_modes, embedded_only
from tests.support.servers import free_port, wait_for

ALERTS = Path(__file__).parents[2] / "deploy" / "helm" / "reidloop" / "alerts.yml"
SITE = 'har"bour\\'


def scrape(api):
    families = text_string_to_metric_families(api.get("/metrics").raise_for_status().text)
    return {
        (
            sample.name.removeprefix("reidloop_"),
            *(value for _, value in sorted(sample.labels.items())),
        ): sample.value
        for family in families
        for sample in family.samples
    }


@both_modes
def test_processes_agree_on_the_installation_and_count_their_own_requests(api, serve, context):
    add_version(context)
    api.put("/v1/galleries/g")
    api.post("/v1/galleries/g/search", files={"image": picture()}).raise_for_status()
    api.post("/v1/galleries/none/search", files={"image": picture()})
    add_learned_version(context, SITE, map=61.5)
    first, second, _ = (accept(context, name) for name in "abc")
    for job in (first, second):
        pass_through(context, job, "ingest", "style")
    claim(context, first, "train")
    for seconds, finished in ((4, True), (50, True), (10**6, True), (2, False)):
        record_run(context, "train", seconds, finished=finished)

    own, other = scrape(api), scrape(serve(context))
    shared = {
        ("queue_depth", "cpu"): 1,
        ("queue_depth", "gpu"): 0,  # the second waits for its turn, and not for a worker
        ("stages_running", "gpu"): 1,
        ("jobs", "update", "running"): 2,
        ("jobs", "erasure", "failed"): 0,
        ("stage_seconds_bucket", "1.0", "finished", "train"): 0,
        ("stage_seconds_bucket", "60.0", "finished", "train"): 2,
        ("stage_seconds_count", "finished", "train"): 3,
        ("stage_seconds_sum", "interrupted", "train"): 2,
        ("live_version",): 2,
        ("ungrouped_items",): 0,
        ("site_map", "true", SITE): 61.5,
        ("server_up", "object store"): 1,
    }
    assert {key: own[key] for key in shared} == {key: other[key] for key in shared} == shared
    assert (own["search_seconds_count",], other["search_seconds_count",]) == (1, 0)
    assert (
        sum(count for (name, *labels), count in own.items() if name == "requests_total" and "404" in labels)
        == 1
    )
    assert set(re.findall(r"reidloop_(\w+)", ALERTS.read_text())) <= {key[0] for key in own}


def test_the_metrics_name_a_dead_database(serve, tmp_path):
    context = open_context({"REIDLOOP_HOME": tmp_path})
    context.store.prepare()
    dead = open_context(
        {"REIDLOOP_HOME": tmp_path, "REIDLOOP_DATABASE_URL": f"postgresql://127.0.0.1:{free_port()}/a"}
    )
    samples = scrape(serve(replace(context, db=dead.db)))
    assert (samples["server_up", "database"], samples["server_up", "object store"]) == (0, 1)


@embedded_only
def test_each_line_is_json_with_its_request_and_its_job(api, capfd, monkeypatch):
    configure_logging()
    started = api.post(
        "/v1/domains?name=a", content=zipped(person_folders()), headers={"X-Request-ID": "ours-1"}
    )
    refused = api.get("/v1/jobs?person=Ann", headers={"X-Request-ID": "not usable", "Authorization": "none"})
    api.get("/healthz")

    def fail(*_):
        structlog.get_logger().warning("in a thread")
        raise RuntimeError

    monkeypatch.setattr("reidloop_services.jobs.service.list_jobs", fail)
    crashed = api.get("/v1/jobs")
    written = []
    wait_for(lambda: written.extend(capfd.readouterr().err.splitlines()) or len(written) >= 4, "the log")

    ids = [reply.headers["X-Request-ID"] for reply in (started, refused, crashed)]
    assert (ids[0], len(ids[1])) == ("ours-1", 32)
    lines = {(line["request_id"], line["event"]): line for line in map(json.loads, written)}
    assert lines.keys() == {*((one, "request") for one in ids), (ids[2], "in a thread")}
    assert [lines[one, "request"]["status"] for one in ids] == [202, 401, 500]
    assert lines["ours-1", "request"]["job_id"] == started.json()["job"]["id"]
    assert "Ann" not in "".join(written)
