"""Webhooks, sent to a receiver that each test starts."""

import io
import re
import threading
from datetime import timedelta

import httpx
import pytest
from pydantic import ValidationError
from sqlalchemy import update

from reidloop import ApiError, Client
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import ConflictError, InvalidError
from reidloop_services.core.settings import Settings
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.tables import Job
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.restore import restore
from reidloop_services.ops.job_control import cancel_job, retry_job
from reidloop_services.updates.promotion import promote
from reidloop_services.webhooks import sending, service
from reidloop_services.webhooks.service import RETENTION, WebhookOptions, expire_deliveries, signed_headers
from reidloop_services.webhooks.tables import Delivery, Webhook
from reidloop_worker import background
from tests.support.commands import run
from tests.support.deployment import KEY, configured, open_context
from tests.support.jobs import claim, work
from tests.support.lineage import add_learned_version
from tests.support.modes import both_modes, embedded_only
from tests.support.receiver import receiving
from tests.support.servers import wait_for


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture
def context(context, receiver):
    return configured(context, webhook_hosts=receiver.url, webhook_seconds=120)


@pytest.fixture
def client(api):
    with Client(str(api.base_url), KEY) as client:
        yield client


def send_all(context):
    for webhook_id in sorted(sending.webhooks_due(context)):
        while sending.send_next(context, webhook_id):
            pass


def let_time_pass(context):
    with context.db.write() as session:
        session.execute(update(Delivery).values(due_at=now() - timedelta(seconds=1)))


@both_modes
def test_each_committed_event_is_signed_and_sent_to_those_who_want_it(client, context, receiver):
    for site in ("a", "b"):
        add_learned_version(context, site)
    everything = client.create_webhook(f"{receiver.url}/all")
    versions = client.create_webhook(f"{receiver.url}/versions?token=1", ["version.promoted"])
    previous = client.model()["version"]
    job = promote(context, 3 - previous)
    with pytest.raises(ZeroDivisionError), context.db.write() as session:  # noqa: PT012
        scheduler.cancel(session.get(Job, job.id))
        session.flush()
        raise ZeroDivisionError
    assert not sending.webhooks_due(context)

    for _ in range(2):
        cancel_job(context, job.id)
    retry_job(context, job.id)
    scheduler.report_failure(context, claim(context, job, "publish"), "broken", "Ann-Example is to blame.")
    work(context, retry_job(context, job.id))
    assert not receiver.messages, "no job sends anything itself"
    send_all(context)

    promoted = ("version.promoted", {"model_version": 3 - previous, "previous_version": previous})
    cancelled, failed, succeeded = (
        ("job.ended", {"job_id": job.id, "kind": "promotion", "state": state, "error_code": code})
        for state, code in (("cancelled", None), ("failed", "broken"), ("succeeded", None))
    )
    assert [one.event for one in receiver.messages] == [cancelled, failed, promoted, succeeded, promoted]
    assert [one.path for one in receiver.messages] == ["/all"] * 4 + ["/versions?token=1"]
    assert [one.is_signed_with(everything["secret"]) for one in receiver.messages] == [True] * 4 + [False]
    assert receiver.messages[-1].is_signed_with(versions["secret"])
    assert len({one.headers["webhook-id"] for one in receiver.messages}) == 5
    assert {one["state"] for one in client.deliveries(everything["id"])} == {"delivered"}
    assert "whsec_" not in repr([*client.webhooks(), *client.audit()])

    with context.db.write() as session:
        session.execute(
            update(Delivery).where(Delivery.event == "job.ended").values(created_at=now() - RETENTION)
        )
    expire_deliveries(context)
    assert [one["event"] for one in client.deliveries(everything["id"])] == ["version.promoted"]


def test_a_failed_delivery_is_tried_again_until_it_is_given_up(client, context, receiver):
    hook = client.create_webhook(receiver.url)["id"]
    delivery = client.test_webhook(hook)["id"]

    def attempt(status, context=context, **headers):
        receiver.status, receiver.reply_headers = status, headers
        let_time_pass(context)
        send_all(context)
        assert not sending.webhooks_due(context)
        return next(client.deliveries(hook))

    assert attempt(307, Location=f"{receiver.url}/elsewhere")["outcome"] == "HTTP 307"
    assert [one.path for one in receiver.messages] == ["/"]
    later = attempt(503, **{"Retry-After": "7200"})["next_attempt_at"]
    assert later > (now() + timedelta(hours=1)).isoformat()
    assert "Not sent" in attempt(200, configured(context, webhook_hosts=None))["outcome"]
    assert [attempt(500)["state"] for _ in range(8)] == ["pending"] * 7 + ["failed"]
    assert attempt(200)["attempts"] == len(receiver.messages) + 1 == 11

    client.retry_delivery(hook, delivery)
    assert attempt(200)["state"] == "delivered"
    assert len({(one.headers["webhook-id"], one.body) for one in receiver.messages}) == 1

    client.test_webhook(hook)
    client.test_webhook(hook)
    assert (attempt(410)["state"], client.webhook(hook)["state"]) == ("failed", "gone")
    with pytest.raises(ApiError, match="paused"):
        client.test_webhook(hook)
    assert client.renew_webhook_secret(hook)["state"] == "active"


@both_modes
def test_a_delivery_outlives_its_sender(client, context, receiver, monkeypatch):
    hook = client.create_webhook(receiver.url)["id"]
    client.test_webhook(hook)
    with monkeypatch.context() as patch:
        patch.delattr(sending, "post")
        with pytest.raises(NameError):
            sending.send_next(context, hook)
    assert not sending.send_next(context, hook), "the first sender may still be at it"
    let_time_pass(context)
    assert sending.send_next(context, hook)


@embedded_only
def test_an_answer_that_never_ends_holds_up_nothing_else(client, context, receiver, monkeypatch):
    slow, quick = (client.create_webhook(f"{receiver.url}/{path}")["id"] for path in ("trickle", "quick"))
    client.test_webhook(slow)
    assert not sending.send_next(configured(context, webhook_seconds=0.3), slow)
    assert next(client.deliveries(slow))["outcome"] == "No answer within 0.3 seconds"

    monkeypatch.setattr(background, "POLL_SECONDS", 0.05)
    client.test_webhook(slow)
    stopping, others = threading.Event(), set(threading.enumerate())
    threading.Thread(target=background.deliver_webhooks, args=(context, stopping)).start()
    try:
        wait_for(lambda: next(client.deliveries(slow))["attempts"], "the slow receiver to be called")
        client.test_webhook(quick)
        wait_for(lambda: next(client.deliveries(quick))["state"] == "delivered", "the quick one's event")
        assert next(client.deliveries(slow))["outcome"] is None
    finally:
        stopping.set()
        receiver.closing.set()
        for thread in set(threading.enumerate()) - others:
            if re.search("deliver_webhooks|_send_all", thread.name):
                thread.join()


@embedded_only
def test_the_command_renews_a_secret_and_a_backup_holds_none(api, context, receiver, tmp_path):
    def command(*arguments):
        environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
        return run("webhooks", *arguments, environment=environment)

    hook = command("create", receiver.url, "--event", "job.ended", "--json")
    secrets = [hook["secret"], command("renew", hook["id"]).split()[-1]]
    for age, valid in ((timedelta(0), [True, True]), (sending.SECRETS_OVERLAP, [False, True])):
        with context.db.write() as session:
            session.execute(update(Webhook).values(renewed_at=now() - age))
        command("test", hook["id"])
        send_all(context)
        assert [*map(receiver.messages[-1].is_signed_with, secrets)] == valid
    assert command("deliveries", hook["id"]).count("HTTP 204") == 2
    assert receiver.url in command()

    back_up(context, backup := io.BytesIO())
    assert b"whsec_" not in backup.getvalue()
    restored = open_context({"REIDLOOP_HOME": tmp_path, "REIDLOOP_WEBHOOK_HOSTS": receiver.url})
    restore(restored, io.BytesIO(backup.getvalue()))
    assert service.get_webhook(restored, hook["id"]).state == "needs_secret"
    assert service.renew_secret(restored, hook["id"]).state == "active"

    command("delete", hook["id"])
    assert command("list", "--json") == []
    for _ in range(service.MOST_WEBHOOKS):
        service.create_webhook(context, WebhookOptions(url=receiver.url))
    with pytest.raises(ConflictError, match="limit"):
        service.create_webhook(context, WebhookOptions(url=receiver.url))


@embedded_only
def test_no_host_is_allowed_until_the_settings_name_it(serve, context):
    api = serve(configured(context, webhook_hosts=Settings().webhook_hosts))
    refusal = api.post("/v1/webhooks", json={"url": "https://hooks.example/a"})
    assert (refusal.status_code, refusal.json()["code"]) == (422, "host_not_allowed")


def test_a_url_must_have_a_listed_scheme_host_and_port():
    settings = Settings(webhook_hosts="Hooks.example, http://plain.example:8080/")
    for url in ("https://hooks.example", "https://HOOKS.example:443/a@b?c", "http://plain.example:8080?a"):
        service.require_allowed(settings, url)
        assert httpx.URL(url).host in ("hooks.example", "plain.example")
    refused = {
        "https://other.invalid/hooks.example": "host_not_allowed",
        "https://hooks.example.invalid": "host_not_allowed",
        "https://sub.hooks.example": "host_not_allowed",
        "http://hooks.example": "host_not_allowed",
        "https://hooks.example:8443": "host_not_allowed",
        "http://plain.example": "host_not_allowed",
        "https://hooks.example@other.invalid": "invalid_url",
        "https://hooks.example\\@other.invalid": "invalid_url",
        "https://hooks.example/a\n": "invalid_url",
        "https://hooks.example:99999": "invalid_url",
        "https://hoo\N{KELVIN SIGN}s.example": "invalid_url",
        "ftp://hooks.example": "invalid_url",
        "hooks.example": "invalid_url",
    }
    for url, code in refused.items():
        with pytest.raises(InvalidError) as raised:
            service.require_allowed(settings, url)
        assert raised.value.code == code, url
    for hosts in ("*", "*.example", "hooks.example/path", "a.example b.example"):
        with pytest.raises(ValidationError, match="must be HOST"):
            Settings(webhook_hosts=hosts)


def test_the_signature_is_that_of_the_conventions_own_library():
    """The expected value is from standardwebhooks 1.1.0."""
    headers = signed_headers(["whsec_c2VjcmV0IG9mIHRoZSB0ZXN0cyBhbG9uZQ=="], "msg_1", 1700000000, '{"a":1}')
    assert headers["webhook-signature"] == "v1,ga7EVc4rBxIVogGhkjWb+QNpdUG7yTSFMZ6MRYVfHYU="
