"""Killing, cancelling and restarting real workers."""

import os

import pytest

from tests.support.deployment import FIRST, is_alive
from tests.support.servers import wait_for

ENDLESS = FIRST | {"train.steps": 100_000}


@pytest.mark.slow
def test_training_resumes_from_its_checkpoint_after_each_kind_of_stop(service, sites):
    client = service.client
    job = client.upload(sites["a"], "a", recipe="quick", overrides=ENDLESS)

    def progress_past(step):
        """The stage's process, once it has resumed at `step` or later and saved again."""

        def saved():
            train = service.stage(job, "train")
            resumed = train["details"].get("resumed_from_step", -1)
            return (
                resumed >= step and train["details"].get("saved_step", 0) > resumed and train["eta_seconds"]
            )

        wait_for(saved, f"training to go on from step {step}")
        (process,) = service.stage_processes("gpu")
        return process, service.stage(job, "train")["details"]["saved_step"]

    process, step = progress_past(0)
    # Niceness counts only within a session.
    assert process.nice() == min(19, service.consumer("gpu").nice() + 1)
    assert os.getsid(process.pid) == os.getsid(service.processes[-1].pid)
    process.kill()

    process, step = progress_past(step)
    service.consumer("gpu").kill()
    wait_for(lambda: not is_alive(process), "the stage to die with its worker")

    process, step = progress_past(step)
    assert client.cancel(job["id"])["state"] == "cancelled"
    wait_for(lambda: not is_alive(process), "the cancelled stage to be killed")
    client.retry(job["id"])

    _, step = progress_past(step)
    service.stop()
    service.start()

    progress_past(step)
    assert [stage["attempt"] for stage in client.job(job["id"])["stages"][1:4]] == [1, 1, 5]
    service.succeed(client.delete_domain("a"))
    wait_for(lambda: not service.stage_processes("gpu"), "training to stop")


@pytest.mark.slow
@pytest.mark.parametrize("service", ["embedded"], indirect=True)
def test_a_diverged_job_fails_and_a_retry_starts_from_what_is_live_and_stored_now(service, sites):
    client = service.client
    # The decay alone multiplies the weights by hundreds a step, so they overflow at any precision.
    exploding = FIRST | {"train.learning_rate": 1000, "train.weight_decay": 1, "train.steps": 50}
    failed = client.upload(sites["c"], "c", recipe="quick", overrides=exploding)
    interrupted = client.upload(sites["b"], "b", recipe="quick", overrides=FIRST)
    failed = service.finish(failed)
    assert (failed["error"]["code"], failed["error"]["stage"]) == ("training_diverged", "train")
    assert list(client.models()) == []

    service.while_paused_in("train", interrupted, lambda: client.cancel(interrupted["id"]))
    service.learn(sites["a"], "a", FIRST)
    service.succeed(client.retry(interrupted["id"]))

    assert (client.model(2)["parent"], client.model(2)["domains"]) == (1, ["a", "b"])

    service.finish(service.http.post("/v1/domains/c/updates", content=b"a broken archive").json()["job"])
    endless = client.update("c", overrides=ENDLESS)
    wait_for(lambda: service.stage(endless, "train")["details"].get("saved_step"), "a checkpoint")
    client.cancel(endless["id"])
    service.succeed(client.delete_domain("a"))
    client.retry(endless["id"])
    wait_for(lambda: service.stage(endless, "train")["details"]["replayed_people"] == 4, "training without a")
    assert service.stage(endless, "train")["details"]["resumed_from_step"] == 0
    client.cancel(endless["id"])
