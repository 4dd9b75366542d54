"""What the overview is made from."""

import io
from datetime import timedelta

import numpy as np
import pytest
import torch
from PIL import Image
from sqlalchemy import insert, update

from reidloop_engine.data.images import encode_png
from reidloop_engine.style.network import KERNEL_VALUES, StyleModel
from reidloop_services.access.tables import AuditEntry
from reidloop_services.core.db.base import now
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt
from reidloop_services.jobs.tables import Job
from reidloop_services.models.service import live_lineage
from reidloop_services.models.tables import Version
from reidloop_services.ops import workers
from reidloop_services.ops.job_control import cancel_job, retry_job
from reidloop_services.ops.metrics import search_traffic
from reidloop_services.ops.notices import pending_decisions
from reidloop_services.ops.tables import Heartbeat
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.tables import Memory, MemoryItem, Upload
from reidloop_services.updates import loss_curve
from reidloop_services.updates.promotion import promote
from reidloop_services.updates.style_preview import Restyler, style_samples
from reidloop_services.updates.submit import update_domain
from tests.support.history import write_history
from tests.support.jobs import accept, claim
from tests.support.modes import both_modes


def change(context, table, *chosen, **values):
    with context.db.write() as session:
        session.execute(update(table).where(*chosen).values(values))


@both_modes
def test_queues_count_their_stages_and_know_a_silent_worker(context):
    claim(context, accept(context, "a"), "ingest")
    accept(context, "b")
    alive, silent, gone, stopped = (workers.Consumer("host", pid, "cpu", "CPU") for pid in range(4))
    for consumer in (alive, alive, silent, gone, stopped):
        workers.beat(context, consumer)
    workers.sign_off(context, stopped)
    change(context, Heartbeat, Heartbeat.pid == silent.pid, seen_at=now() - workers.SILENT_AFTER)
    change(context, Heartbeat, Heartbeat.pid == gone.pid, seen_at=now() - workers.FORGOTTEN_AFTER)
    assert workers.queue_statuses(context) == [
        ("gpu", 0, 0, [], []),
        ("cpu", 1, 1, [alive], [silent]),
        ("control", 0, 0, [], []),
    ]


@both_modes
def test_search_traffic_is_counted_by_the_minute_and_timed(context):
    calls = [("search", "ok", 0.2, seconds) for seconds in (0.1, 0.2, 0.3)] + [
        ("search", "ok", 10.5, 0.4),
        ("search", "ok", 59.5, 0.5),
        ("search", "ok", 61, 9),
        ("search", "no_model", 1, 9),
        ("embed", "ok", 1, 9),
    ]
    with context.db.write() as session:
        for action, outcome, minutes, seconds in calls:
            row = {"action": action, "outcome": outcome, "seconds": seconds, "key_name": "k", "role": "admin"}
            session.execute(insert(AuditEntry).values(at=now() - timedelta(minutes=minutes), **row))
    traffic = search_traffic(context)
    assert {59 - index: count for index, count in enumerate(traffic.per_minute) if count} == {
        0: 3,
        10: 1,
        59: 1,
    }
    assert traffic[1:] == (1, pytest.approx(0.3), pytest.approx(0.48))


def test_a_loss_curve_is_bounded_and_goes_on_from_a_checkpoint(context, monkeypatch):
    monkeypatch.setattr(loss_curve, "MAX_POINTS", 4)
    job = accept(context, "a")
    attempt = Attempt(context, claim(context, job, "ingest"))
    for first_step, offset in ((0, 0), (5, 100)):
        recorder = loss_curve.LossRecorder(attempt, first_step, 10)
        for step in range(first_step + 1, 11):
            recorder.add(step, step + offset, {"metric": offset + 1, "centre": 0})
    curves = loss_curve.job_losses(context, job.id)
    assert curves.total == [[3, 2], [6, 106], [9, 108], [10, 110]]
    assert curves.terms == {"metric": [[3, 1], [6, 101], [9, 101], [10, 101]]}


@both_modes
def test_a_failed_update_waits_until_it_is_retried_or_its_upload_is_gone(context):
    jobs = [accept(context, name) for name in ("retried", "purged")]
    for job in jobs:
        scheduler.report_failure(context, claim(context, job, "ingest"), "code", "detail")
    assert [job.domain for job in pending_decisions(context).failed_jobs] == ["purged", "retried"]
    retry_job(context, jobs[0].id)
    assert [job.domain for job in pending_decisions(context).failed_jobs] == ["purged"]
    change(context, Upload, purged_at=now())
    assert pending_decisions(context).failed_jobs == []


@both_modes
def test_a_held_version_waits_until_it_is_promoted_and_a_flagged_memory_while_it_is_live(context):
    write_history(context, 3, 3)
    change(context, Job, state="succeeded")
    change(
        context,
        Version,
        Version.version == 3,
        live=False,
        went_live_at=None,
        gate={"passed": False, "checks": []},
    )
    change(context, Version, Version.version == 2, live=True)
    change(context, Memory, Memory.id != "m1", audit={"flagged": True})
    change(context, Memory, Memory.id == "m1", audit={"flagged": False})
    decisions = pending_decisions(context)
    assert ([held.version for held in decisions.held_versions], decisions.flagged_sites) == ([3], ["site 2"])
    assert [model.version for model in live_lineage(context)] == [1, 2]
    promote(context, 3)
    assert pending_decisions(context).held_versions == []


@pytest.mark.parametrize("ending", ["cancelled", "failed", "deferred"])
def test_a_try_that_decides_nothing_leaves_the_held_version_waiting(context, ending):
    write_history(context, 1, 1)
    change(context, Job, state="succeeded")
    change(context, Upload, archive_key="archive")
    change(context, Version, live=False, went_live_at=None)
    again = update_domain(context, "site 1", UpdateOptions(defer=ending == "deferred"), iter([]))
    assert pending_decisions(context).held_versions == []
    state = "succeeded" if ending == "deferred" else ending
    change(context, Job, Job.id == again.id, state=state, finished_at=now())
    assert [held.version for held in pending_decisions(context).held_versions] == [1]


def test_a_failure_outlasts_a_cancelled_try_and_gives_way_to_a_later_failure(context):
    def failed(job):
        scheduler.report_failure(context, claim(context, job, "ingest"), "code", "detail")
        return job.id

    first = failed(accept(context, "a"))
    cancel_job(context, update_domain(context, "a", UpdateOptions(), iter([])).id)
    assert [job.id for job in pending_decisions(context).failed_jobs] == [first]
    last = failed(update_domain(context, "a", UpdateOptions(), iter([])))
    assert [job.id for job in pending_decisions(context).failed_jobs] == [last]


def test_another_sites_memory_is_shown_through_this_sites_style_model(context):
    write_history(context, 2, 2)
    reddening = StyleModel()
    with torch.no_grad():
        reddening.head[-1].bias[KERNEL_VALUES] = 1  # one standard deviation, which is 58 of 255
    change(
        context,
        Memory,
        Memory.id == "m2",
        style_key=context.store.put_bytes("models/s", reddening.to_bytes()),
    )
    change(
        context,
        MemoryItem,
        key=context.store.put_bytes("models/k", encode_png(Image.new("RGB", (28, 56), "grey"))),
    )

    source, [item_id] = style_samples(context, "site 2", 1)
    restyled = Image.open(io.BytesIO(Restyler(context).restyled_png(source, item_id, "site 2")))
    assert source == "site 1"
    assert np.unique(np.asarray(restyled).reshape(-1, 3), axis=0).tolist() == [[186, 128, 128]]
