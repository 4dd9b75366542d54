"""What the user does with an empty installation, in the course of which every stage runs."""

from datetime import UTC, datetime

from sqlalchemy import update

from reidloop_services.jobs.tables import Job
from reidloop_services.sites.tables import Upload
from tests.faults.user import KEPT


def play(run):
    user = run.user
    run.start_afresh()
    with user.steady_traffic():
        first = learn(run, user.upload("first"))
    run.check_at_rest()

    with user.steady_traffic():
        user.import_items()
        learn(run, user.upload("second", video=True))
    run.check_at_rest()

    with user.steady_traffic():
        learn(run, user.learn_gallery("third"))
        left = user.upload("left")
        user.record.abandoned.add(left)
        user.cancel(left)
        user.import_items()
        user.start_job("POST", f"/v1/models/{first}/promote")
        run.settle()
        user.erase(run.random.choice([*user.record.imports.values()][-1]), gallery=KEPT)
        bring_deadline_forward(run.context, left)
        run.settle()
    run.check_at_rest()


def erase_until_no_fault_is_left(run):
    """The shortest way to the faults that need a live version and an erasure."""
    user = run.user
    run.start_afresh()
    learn(run, user.upload("first"))
    user.enrol(user.urls[0], KEPT)
    for number in range(len(run.deck.cards)):
        if run.deck.cards:
            user.insist("PUT", f"/v1/galleries/spare-{number}").raise_for_status()
            user.start_job("DELETE", f"/v1/galleries/spare-{number}")
            run.settle()
    run.check_at_rest()


def learn(run, job_id):
    """Gives the version, which is promoted by hand if the gate holds it."""
    run.settle()
    job = run.user.insist("GET", f"/v1/jobs/{job_id}").json()
    assert job["state"] == "succeeded", f"an update is {job['state']}"
    version = job["result"]["model_version"]
    if not job["result"]["promoted"]:
        run.user.start_job("POST", f"/v1/models/{version}/promote")
        run.settle()
    return version


def bring_deadline_forward(context, job_id):
    with context.db.write() as session:
        upload_id = session.get_one(Job, job_id).upload_id
        session.execute(update(Upload).filter_by(id=upload_id).values(retained_until=datetime.now(UTC)))
