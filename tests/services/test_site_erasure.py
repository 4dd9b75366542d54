"""Erasing a person from a site. Each race is staged by running the real stages up to a boundary."""

from dataclasses import replace

import pytest
from sqlalchemy import select

from reidloop_engine.data.image_set import read_pack
from reidloop_services.access.roles import SETTINGS_ADMIN
from reidloop_services.core.errors import NotFoundError
from reidloop_services.core.objects import empty_trash
from reidloop_services.core.paging import Paging
from reidloop_services.core.storage.keys import TOP_LEVEL
from reidloop_services.jobs import scheduler
from reidloop_services.jobs.attempt import Attempt, LeaseLostError
from reidloop_services.jobs.service import get_job
from reidloop_services.jobs.tables import Artifact
from reidloop_services.models.tables import Score
from reidloop_services.ops.job_control import cancel_job, retry_job
from reidloop_services.privacy import erasure
from reidloop_services.privacy.erasure import delete_domain, list_erasures
from reidloop_services.privacy.inventory import take_inventory
from reidloop_services.privacy.orphans import referenced_keys, remove_leftovers
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.evaluation_sets import open_evaluation_set
from reidloop_services.sites.tables import EvaluationSet, Upload
from reidloop_services.updates.promotion import promote
from reidloop_services.updates.stages.ingest import run_ingest
from reidloop_services.updates.views import get_domain
from reidloop_services.uploads import erasing
from tests.support.deployment import stored_keys
from tests.support.files import picture, pictures
from tests.support.jobs import accept, claim, run, work
from tests.support.learning import footage, go_live, memory_images, photos_of, start, start_update
from tests.support.modes import both_modes
from tests.support.traces import traces, undeclared


def request(context, person_id, domain="a"):
    return erasure.erase(context, ErasureRequest(domain=domain, person_id=person_id))


def erase(context, person_id, domain="a"):
    job = work(context, request(context, person_id, domain))
    assert job.state == "succeeded", job.error
    return job.result


def removed(receipt):
    return {kind: count for kind, count in receipt["removed"].items() if count}


def evaluation_set(context, name="a"):
    with context.db.read() as session:
        held = session.scalars(select(EvaluationSet).where(EvaluationSet.key.is_not(None)))
        return next((one for one in held.all() if one.domain.name == name), None)


def evaluation_images(context, person_id):
    with context.store.open(evaluation_set(context).key) as file:
        pack = read_pack(file)
        return [pack.read(index) for index in pack.by_person[person_id]]


def trained_people(context):
    with context.db.read() as session:
        return sorted(set().union(*session.scalars(select(Upload.train_people))))


def checkpoints(context):
    with context.db.read() as session:
        return set(session.scalars(select(Artifact.key).where(Artifact.name.startswith("checkpoint"))))


def ingested(context, files=None, **options):
    job = start(context, "a", files, **options)
    run_ingest(Attempt(context, claim(context, job, "ingest")))
    return job


@both_modes
def test_a_person_leaves_every_memory_and_held_upload_and_no_rollback_brings_them_back(context):
    files = footage("a")
    go_live(context, start(context, "a", files))
    strict = replace(context, settings=context.settings.model_copy(update={"gate_max_forgetting": -101}))
    assert not work(strict, start_update(context, "a", files)).result["promoted"]
    (person, remembered), (other, kept), *_ = memory_images(context).items()
    theirs, others = (
        [person, *remembered, *photos_of(files, person)],
        [other, *kept, *photos_of(files, other)],
    )
    assert traces(context, *theirs) == set(theirs)

    reviews = [str(upload.label_review) for upload in get_domain(context, "a").uploads]
    receipt = erase(context, person)
    assert removed(receipt) == {
        "memory_images": len(remembered),
        "upload_images": 4,
        "training_packs": 1,
        "checkpoints": 1,
        "id_records": 2 + sum(person in review for review in reviews),
    }
    notes = " ".join(receipt["not_removed"])
    assert ("not unlearned" in notes, "Backups" in notes) == (True, True)
    assert ("write-ahead log" in notes) == (not context.db.is_sqlite)
    assert traces(context, *theirs, *others) == set(others)
    assert stored_keys(context) == referenced_keys(context)
    assert not any(key.endswith(".safetensors") for key in stored_keys(context) if "/uploads/" in key)

    for version in (2, 1):
        assert work(context, promote(context, version)).result["promoted"]
        assert person not in memory_images(context)
    assert request(context, person).result == receipt
    with pytest.raises(NotFoundError, match=r"Nothing is stored .* weights may still have learned"):
        request(context, "nobody")


def test_an_erasure_wins_against_the_update_that_trains_on_the_person(context):
    files = footage("a", range(16))
    job = start(context, "a", files)
    gone = []

    def overtake(stage, person):
        overtaken = work(context, job, until=stage)
        gone.append(person())
        receipt = erase(context, gone[-1])
        assert (receipt["restarted_jobs"], receipt["removed"]["upload_images"]) == ([job.id], 4)
        assert not scheduler.renew(context, overtaken.lease)
        assert not checkpoints(context)
        assert not traces(context, gone[-1], *photos_of(files, gone[-1]))

    overtake("ingest", lambda: "a-person-00")
    overtake("style", lambda: trained_people(context)[0])
    overtake("publish", lambda: next(iter(memory_images(context))))
    assert not memory_images(context), "the unpublished memory is made again"

    work(context, job, until="train")
    cancel_job(context, job.id)
    gone.append(trained_people(context)[0])
    erase(context, gone[-1])
    assert get_job(context, job.id).state == "cancelled"
    go_live(context, retry_job(context, job.id))

    report = get_domain(context, "a").report
    assert (report.people, report.images) == (12, 48)
    assert "16 images of people who were erased" in report.warnings[-1]
    assert memory_images(context)
    assert not traces(context, *gone)


@pytest.mark.parametrize("_idle_environment", ["cluster"], indirect=True)
def test_another_sites_update_loses_its_checkpoints_and_compares_on_what_is_left(context):
    go_live(context, start(context, "a", footage("a", range(20))))
    job = start(context, "b")
    work(context, job, until="condense")
    replayed, with_the_person = (
        get_job(context, job.id).stages[3].details["replayed_people"],
        checkpoints(context),
    )

    receipt = erase(context, next(iter(memory_images(context))))
    assert (receipt["restarted_jobs"], receipt["removed"]["checkpoints"]) == ([job.id], 1)
    assert with_the_person.isdisjoint(stored_keys(context))
    publishing = work(context, job, until="publish")
    assert get_job(context, job.id).stages[3].details["replayed_people"] == replayed - 1

    before = evaluation_set(context)
    theirs = evaluation_images(context, before.people[0])
    pending = request(context, before.people[0])
    with pytest.raises(LeaseLostError):
        run(publishing)
    held = replace(context, settings=context.settings.model_copy(update={"gate_min_gain": 101}))
    gate = work(held, job).result["gate"]  # before the pack is rewritten
    assert [stage.attempt for stage in get_job(context, job.id).stages[3:6]] == [2, 3, 2]
    with context.db.read() as session:
        parent, candidate = (session.get_one(Score, (one, evaluation_set(context).id)) for one in (1, 2))
        assert session.get(Score, (2, before.id)) is None
    assert f"a goes from {parent.map:.1f} to {candidate.map:.1f}" in gate["checks"][1]["reason"]

    assert traces(context, *theirs) == set(theirs)
    assert removed(work(context, pending).result) == {"evaluation_images": 4, "id_records": 1}
    assert not traces(context, before.people[0], *theirs)
    assert get_domain(context, "a").evaluation_images == before.images - 4

    assert checkpoints(context), "the held candidate keeps them"
    work(context, delete_domain(context, "a"))
    assert not checkpoints(context)
    assert not traces(context, "a-person-")


def test_evaluation_reads_a_set_without_the_erased_before_its_pack_is_rewritten(context):
    ingested(context)
    first, second = evaluation_set(context).people
    jobs = [request(context, first)]
    with open_evaluation_set(context, evaluation_set(context).id) as images:
        assert list(images.by_person) == [second]
    jobs.append(request(context, second))
    with open_evaluation_set(context, evaluation_set(context).id) as images:
        assert images is None, "nothing is left to score"

    for job in jobs:
        assert removed(work(context, job).result) == {
            "evaluation_images": 4,
            "upload_images": 4,
            "id_records": 1,
        }
    assert evaluation_set(context) is None


@pytest.mark.parametrize("loser", ["ingest", "erase"])
def test_ingest_and_the_erase_stage_may_rewrite_one_archive_at_once(context, monkeypatch, loser):
    job, files = start(context, "a"), footage("a")
    pending = request(context, "a-person-03")
    attempts = {
        name: work(context, owner, until=name) for name, owner in (("ingest", job), ("erase", pending))
    }
    repack = erasing.repack

    def overtaken(*arguments):
        monkeypatch.undo()
        run(attempts["erase" if loser == "ingest" else "ingest"])
        repack(*arguments)

    monkeypatch.setattr(erasing, "repack", overtaken)
    run(attempts[loser])
    empty_trash(context)
    assert removed(get_job(context, pending.id).result) == {"upload_images": 4}
    assert get_domain(context, "a").report.people == 11
    assert not traces(context, *photos_of(files, "a-person-03"))
    assert stored_keys(context) == referenced_keys(context)


def test_a_rewritten_archive_keeps_its_labels_and_drops_files_that_nothing_labels(context):
    names = [
        f"bounding_box_train/{person:04d}_c1s1_00{shot}_00.jpg" for person in (1, 2, 3) for shot in (1, 2)
    ]
    names += ["query/0007_c1s1_001_00.jpg", "bounding_box_test/0007_c2s1_001_00.jpg"]
    names += ["bounding_box_test/0000_c2s1_001_00.jpg", "gt_bbox/0001_c1s1_009_00.jpg"]
    files = pictures(names) | {"bounding_box_train/0001_c1s1_broken_00.jpg": b"junk"}
    job = ingested(context, files, layout="market")

    assert erase(context, "0001")["removed"]["upload_images"] == 4
    assert not traces(context, "0001_c1s1", *(content for path, content in files.items() if "/0001_" in path))
    work(context, job, until="style")
    report = get_domain(context, "a").report
    assert (report.splits.train, report.splits.query, report.splits.gallery) == (4, 1, 2)
    assert trained_people(context) == ["0002", "0003"]


def test_later_footage_of_an_erased_person_is_deleted_at_ingest_or_by_a_repeat(context):
    files = footage("a")
    work(context, accept(context, "a", files, train=False))
    receipt = erase(context, "a-person-05")

    work(context, start_update(context, "a", files | footage("a", range(20, 24))), until="style")
    empty_trash(context)
    assert "a-person-05" not in trained_people(context)
    assert not traces(context, *photos_of(files, "a-person-05"))
    assert erase(context, "a-person-05") == receipt

    cancel_job(context, start_update(context, "a", files).id)
    assert removed(erase(context, "a-person-05")) == {"upload_images": 4}
    assert not traces(context, "a-person-05")


def test_a_mistyped_id_changes_nothing_whether_or_not_the_archive_was_read(context):
    job = start(context, "a")
    before = stored_keys(context)
    failed = work(context, request(context, "a-person-99"))
    assert (failed.state, failed.error.code) == ("failed", "person_not_found")
    assert (stored_keys(context), list_erasures(context, Paging(), SETTINGS_ADMIN).items) == (before, [])

    styling = work(context, job, until="style")
    with pytest.raises(NotFoundError, match="Nothing is stored"):
        request(context, "a-person-99")
    assert scheduler.renew(context, styling.lease)


def test_an_archive_that_cannot_be_read_goes_whole_with_what_was_said_of_it(context):
    work(context, accept(context, "a", {"Ann-Example.jpg": picture()}))
    assert traces(context, "Ann-Example")
    assert removed(erase(context, "Ann-Example")) == {"unreadable_archives": 1}
    assert not traces(context, "Ann-Example", picture())


def test_what_a_stopped_attempt_wrote_goes_and_a_running_one_keeps_its_own(context):
    job = start(context, "a")
    stopped = work(context, job, until="ingest")
    scheduler.hand_back(context, stopped.lease)
    running = work(context, job, until="ingest")
    before = stored_keys(context) | {context.store.put_bytes("domains/b/uploads/arriving/archive", b"x")}
    _, own = (context.store.put_bytes(one.key("domains/a/", "pack"), b"x") for one in (stopped, running))
    remove_leftovers(context)
    assert stored_keys(context) == before | {own}


def test_repeating_an_erasure_that_failed_takes_it_up_again(context):
    ingested(context)
    person = evaluation_set(context).people[0]
    job = request(context, person)
    scheduler.report_failure(
        context, claim(context, job, "erase"), "attempts_exhausted", "The store was down."
    )
    assert request(context, person).id == job.id
    assert work(context, job).state == "succeeded"
    assert not traces(context, person)


@both_modes
def test_the_inventory_agrees_with_the_store(context):
    job = start(context, "a")
    for stage in job.stages[:-2]:  # up to publish
        run(work(context, job, until=stage.name))
        assert not undeclared(context), f"after {stage.name}"
    context.store.put_bytes("models/lost", b"12345")
    held = {one.kind: one for one in take_inventory(context).items}

    sizes = [found.size for prefix in TOP_LEVEL for found in context.store.list(prefix)]
    assert sum(one.objects for one in held.values()) == len(sizes)
    assert sum(one.bytes for one in held.values()) == sum(sizes)
    assert held.pop("suspect_labels").count == len(get_domain(context, "a").uploads[0].label_review.suspects)
    assert held.pop("report_examples").count == len(get_domain(context, "a").report.examples)
    assert {kind: one.count for kind, one in held.items() if one.count} == {
        "archives": 1,
        "training_images": 40,
        "checkpoints": 1,
        "memory_images": sum(map(len, memory_images(context).values())),
        "evaluation_images": 8,
        "diagnoses": 1,
        "person_ids": 12,
        "trained_weights": 2,
        "unclaimed_objects": 1,
    }
    assert held["unclaimed_objects"].bytes == 5
    assert held["archives"].deadline == get_domain(context, "a").uploads[0].retained_until
    assert held["memory_images"].deadline is None
