"""The cut stage, played in the test's own process."""

import pytest
from sqlalchemy import select

from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt, LeaseLostError, StoppedError
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.job_control import cancel_job
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.inventory import take_inventory
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.tables import Domain
from reidloop_services.updates.submit import update_domain
from reidloop_services.updates.views import get_domain
from reidloop_services.uploads import cut
from reidloop_services.uploads.archives import waiting
from reidloop_services.uploads.unpack import discard_video
from tests.support.files import person_folders
from tests.support.jobs import accept, claim, run, work
from tests.support.modes import both_modes, embedded_only
from tests.support.video import Scene

SCENE = Scene(people=6, frames=64)
FOOTAGE = SCENE.footage("gate", "lobby")


def held(context):
    return {one.kind: one for one in take_inventory(context).items}


def objects_with_video(context):
    return sum(FOOTAGE["gate.mp4"] in context.store.get(one.key) for one in context.store.list("domains/"))


def report(context):
    return get_domain(context, "harbour").report


@pytest.fixture
def asked(monkeypatch):
    """The frames that a stand-in for the detector saw."""
    numbers = []

    def detect(frame):
        numbers.append(frame.number)
        return SCENE.detect(frame)

    monkeypatch.setattr(cut, "LazyDetector", lambda choice: detect)
    return numbers


@both_modes
def test_each_video_is_cut_apart_and_goes_as_soon_as_its_crops_are_stored(context):
    job = accept(context, "harbour", FOOTAGE | {"yard.avi": b"not a video"})
    first = work(context, job, until="cut")
    second = Attempt(context, claim(context, job, "cut"))
    assert (held(context)["videos"].count, objects_with_video(context)) == (3, 2)
    run(second)
    assert (held(context)["videos"].count, objects_with_video(context)) == (2, 1)
    run(first)
    work(context, job, until="style")

    assert objects_with_video(context) == held(context)["videos"].objects == 0
    assert held(context)["unclaimed_objects"].count == 0
    stages = get_job(context, job.id).stages
    assert [stage.name for stage in stages][:5] == ["unpack", "cut", "cut", "cut", "ingest"]
    assert [(one.details["video"], one.details["tracks"]) for one in stages[1:4]] == [
        ("gate.mp4", 6),
        ("lobby.mp4", 6),
        ("yard.avi", 0),
    ]
    found = report(context)
    assert (found.layout, found.tracks, found.cameras, found.people) == ("video", 12, 2, 0)
    assert [one.path for one in found.rejected] == ["yard.avi"]

    cancel_job(context, job.id)
    again = update_domain(context, "harbour", UpdateOptions(), iter([]))
    work(context, again, until="style")
    assert get_job(context, again.id).stages[1].name == "ingest"
    assert report(context) == found


def test_a_stopped_cut_resumes_without_detecting_again(context, asked):
    job = accept(context, "harbour", {"gate.mp4": FOOTAGE["gate.mp4"], "lobby.mp4": FOOTAGE["gate.mp4"]})
    run(work(context, job, until="cut"))
    unbroken = asked.copy()
    asked.clear()

    attempt = work(context, job, until="cut")
    attempt.progress = lambda share: setattr(attempt, "asked_to_stop", len(asked) == 10)
    with pytest.raises(StoppedError):
        run(attempt)
    scheduler.hand_back(context, attempt.lease)
    work(context, job, until="style")
    assert asked == unbroken
    whole, resumed = get_job(context, job.id).stages[1:3]
    assert resumed.attempt == 2
    assert (resumed.details["tracks"], resumed.details["images"]) == (6, whole.details["images"])
    assert held(context)["videos"].objects == held(context)["unclaimed_objects"].count == 0


@embedded_only
def test_a_video_that_is_discarded_while_it_is_cut_leaves_nothing(context):
    job = accept(context, "harbour", SCENE.footage("gate", "lobby", "yard"))
    attempt = work(context, job, until="cut")
    with context.db.write() as session:
        videos = waiting(session, session.scalar(select(Domain.id)))
        discard_video(session, next(one for one in videos if one.path == "gate.mp4"), "it was erased")
    with pytest.raises(LeaseLostError):
        run(attempt)
    work(context, job, until="style")
    assert get_job(context, job.id).stages[1].state == "skipped"
    assert (report(context).cameras, report(context).rejected[0].reason) == (2, "it was erased")
    assert objects_with_video(context) == 0


@embedded_only
def test_footage_with_nobody_in_it_fails_and_says_why(context):
    job = work(context, accept(context, "harbour", {"gate.mp4": FOOTAGE["gate.mp4"], "gate.txt": b""}))
    assert (job.error.code, job.error.stage) == ("unusable_upload", "ingest")
    assert job.error.detail.startswith("No video gave a crop")
    assert report(context).warnings == ["gate.mp4: its MOT file gives no usable box of a person."]
    assert objects_with_video(context) == 0


@embedded_only
def test_labelled_crops_join_the_tracks_and_an_erasure_by_id_costs_no_video(context):
    job = accept(context, "harbour", FOOTAGE | person_folders())
    work(context, erase(context, ErasureRequest(domain="harbour", person_id="p3")))
    work(context, job, until="style")
    assert (report(context).people, report(context).tracks) == (9, 12)


@embedded_only
def test_an_archive_of_videos_that_is_deferred_is_refused_before_any_cut(context):
    def again(**options):
        return update_domain(context, "harbour", UpdateOptions(**options), iter([]))

    refused = [work(context, accept(context, "harbour", FOOTAGE, defer=True))]
    cancel_job(context, work(context, again(), until="cut").job.id)
    refused.append(work(context, again(defer=True)))
    for job in refused:
        assert "an update of their own" in job.error.detail
        assert "cut" not in [stage.name for stage in job.stages]
    assert held(context)["videos"].count == 2
