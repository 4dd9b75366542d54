"""The faults. Each is given a stage that waits at one of its moments, and says whether it really hit."""

import signal
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import redis

from reidloop_services.jobs.tables import ACTIVE, DONE, Job, Stage
from reidloop_services.ops import job_control
from reidloop_services.uploads.cut import CUT
from tests.faults import stalls
from tests.faults.freezing import freeze_between_writes
from tests.faults.installation import kill
from tests.faults.user import KEPT
from tests.support.deployment import is_alive
from tests.support.servers import freeze, thaw, wait_for

RUNNING = ("begun", "stored", "writing")
STAGES = [
    *{step.name: 0 for kind in job_control.KINDS for step in kind.steps if step is CUT or not step.on_demand}
]
STORING_STAGES = ("unpack", "cut", "ingest", "style", "train", "evaluate", "condense", "import", "index")
SLOW_SECONDS = 20
FEWEST_PEOPLE = 8  # erasures leave a site enough to learn from


def kill_child(run, pause):
    kill(pause.child)
    return True


def kill_worker(run, pause):
    kill(pause.consumer)
    wait_for(lambda: not is_alive(pause.child), "a stage to die with its worker")
    return True


def kill_api(run, pause):
    """Once a version is live, between the storing of an enrolment's crop and its row."""
    api = run.random.choice(run.installation.apis)
    api.wait_until_ready()
    with run.installation.store_proxy.failing("slow") as harmed:
        enrolment = threading.Thread(target=run.user.enrol, args=(api.url, KEPT))
        enrolment.start()
        wait_for(lambda: any(one.method == "PUT" for one in harmed) or not enrolment.is_alive(), "a crop")
        kill(api.process)
    enrolment.join()
    return is_alive(pause.child)


def kill_server(run, pause, *, with_workers):
    """Workers that are left stop by themselves."""
    (server,) = run.installation.apis
    family = server.family()
    kill(*(family if with_workers else [server.process]))
    pause.release()
    server.revive()
    run.pauses.pass_until(
        lambda: not any(map(is_alive, family)), "the old workers to end", lambda one: one.child in family
    )
    server.wait_until_ready()
    return True


def freeze_worker(run, pause, *, until_done):
    """Until another worker has begun the stage, or done it. The child thaws first, and meets the fence."""
    lease, frozen = pause.lease, [pause.consumer, pause.child]

    def stage():
        with run.context.db.read() as session:
            return session.get_one(Stage, lease.stage_id)

    def is_taken():
        run.installation.revive()
        found = stage()
        if found.state == "failed":  # that was its last attempt
            return True
        return found.attempt > lease.attempt and (found.state in DONE or not until_done)

    def is_in_the_way(other):
        return other.queue == pause.queue and (until_done or other.lease.stage_id != lease.stage_id)

    try:
        if pause.moment == "committing":
            freeze(frozen)
        else:
            freeze_between_writes(frozen, run.context.db)
        run.pauses.pass_until(is_taken, "another worker", is_in_the_way)
        before, hit = stage(), is_alive(pause.child)
        thaw([pause.child])
        run.pauses.run_out(pause)
        if (after := stage()).state in DONE and after.finished_at != before.finished_at:
            run.complain(f"attempt {lease.attempt} ended {lease.stage} after it had lost its lease")
    finally:
        thaw(frozen)
    return hit


def restart_postgresql(run, pause):
    with run.installation.servers.postgres.stopped(signal.SIGQUIT):  # as a crash does, it leaves a recovery
        hit = is_alive(pause.child)
        run.pauses.run_out(pause, seconds=1)
        run.expect_503("GET", "/v1/jobs")
    return hit


def restart_redis(run, pause):
    with run.installation.servers.broker.stopped(signal.SIGKILL):
        hit = is_alive(pause.child)
        run.pauses.run_out(pause, seconds=1)
        run.expect_503("GET", "/readyz")
    return hit


def empty_redis(run, pause):
    """With a message in it: that of a job which is accepted while its queue's consumers are held."""
    consumers = [worker.process for worker in run.installation.workers["control"]]
    run.user.insist("PUT", "/v1/galleries/spare").raise_for_status()
    with redis.Redis.from_url(run.context.settings.broker_url.get_secret_value()) as broker:
        try:
            freeze_between_writes(consumers, run.context.db)
            for client in broker.client_list():
                broker.client_unblock(client["id"])
            run.user.start_job("DELETE", "/v1/galleries/spare")
            lost, _ = broker.pipeline().llen("control").flushdb().execute()
        finally:
            thaw(consumers)
    return lost > 0


def fail_store(run, pause, *, fault):
    with run.installation.store_proxy.failing(fault) as harmed:
        run.pauses.run_out(pause, SLOW_SECONDS if fault == "slow" else float("inf"))
        if fault != "slow":
            run.expect_503("POST", "/v1/domains?name=refused&train=false", content=b"an archive")
    return any(one.stage_pid == pause.child.pid for one in harmed)


def deliver_twice(run, pause):
    """The runner later waits for the broker to be empty, so the message does arrive."""
    run.installation.broker.send(pause.queue, pause.lease.stage_id)
    return True


def cancel(run, pause):
    return run.user.cancel(pause.lease.job_id)


def erase(run, pause):
    """Someone whom the job works on: of its site or an earlier one, of its archive, or of the gallery."""
    record = run.user.record
    with run.context.db.read() as session:
        job = session.get_one(Job, pause.lease.job_id)
    imported = [person_id for people in record.imports.values() for person_id in people]
    if job.request.get("from_gallery"):
        people, place, fewest = imported, {"gallery": KEPT}, FEWEST_PEOPLE
    elif site := job.request.get("domain"):
        site = run.random.choice([site, site, next(iter(record.sites))])
        people, place, fewest = record.sites[site], {"domain": site}, FEWEST_PEOPLE
    else:
        enrolled = [item.person_id for item in dict(record.items).values() if item.gallery == KEPT]
        people, place = record.imports.get(job.id, enrolled + imported), {"gallery": KEPT}
        fewest = 0 if len(set(imported) - record.erased) > FEWEST_PEOPLE else len(people)
    left = [person_id for person_id in people if person_id not in record.erased]
    if job.state not in ACTIVE or len(left) <= fewest:
        return False
    return run.user.erase(run.random.choice(left), **place)


class Kind(NamedTuple):
    name: str
    inflict: Callable
    moments: tuple = RUNNING
    stages: tuple = tuple(STAGES)
    modes: tuple = ("cluster",)


ANY_MOMENT, BOTH = (*RUNNING, "committing", "ended"), ("cluster", "embedded")
# At an erasure, by when there is a version to search with.
_stall = partial(Kind, moments=("begun",), stages=("erase",))
STALLS = (
    _stall("silent uploads", stalls.silence_uploads, modes=BOTH),
    _stall("store frozen", stalls.freeze_store),
    _stall("PostgreSQL frozen", stalls.freeze_postgresql),
    _stall("Redis frozen", stalls.freeze_redis),
    _stall("write lock held", stalls.hold_write_lock, modes=BOTH),
    _stall("long reader", stalls.hold_snapshot, modes=("embedded",)),
    _stall("flood of pixels", stalls.flood_with_pixels, modes=BOTH),
    _stall("flood of bytes", stalls.flood_with_bytes, modes=BOTH),
    _stall("disk full", stalls.fill_disk, modes=("small disk",)),
)
KINDS = {
    kind.name: kind
    for kind in (
        Kind("kill child", kill_child, (*RUNNING, "committing"), modes=BOTH),
        Kind("kill worker", kill_worker, ANY_MOMENT, modes=BOTH),
        Kind("kill API", kill_api),
        Kind("kill server", partial(kill_server, with_workers=False), ANY_MOMENT, modes=("embedded",)),
        Kind(
            "kill server and workers",
            partial(kill_server, with_workers=True),
            ANY_MOMENT,
            modes=("embedded",),
        ),
        Kind("freeze until taken over", partial(freeze_worker, until_done=False)),
        Kind("freeze until done elsewhere", partial(freeze_worker, until_done=True)),
        # In one stage alone, since every writer then waits a minute.
        Kind("freeze in a commit", partial(freeze_worker, until_done=True), ("committing",), ("publish",)),
        Kind("restart PostgreSQL", restart_postgresql, (*RUNNING, "committing")),
        Kind("restart Redis", restart_redis),
        Kind("empty Redis", empty_redis),
        Kind("store down", partial(fail_store, fault="down"), ("begun", "writing")),
        Kind("store slow", partial(fail_store, fault="slow"), ("begun",)),
        Kind("store full", partial(fail_store, fault="full"), ("begun",), STORING_STAGES),
        Kind("message twice", deliver_twice, (*RUNNING, "ended"), modes=BOTH),
        # The service refuses to cancel a deletion.
        Kind("cancel", cancel, (*RUNNING, "ended"), (*STORING_STAGES, "publish"), BOTH),
        Kind("erasure", erase, (*RUNNING, "ended"), modes=BOTH),
        *STALLS,
    )
}
