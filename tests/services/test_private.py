"""A memory of nobody in the service, and an installation that keeps no photograph."""

import io
import zipfile
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest
from PIL import Image, UnidentifiedImageError
from sqlalchemy import select, update

from reidloop_engine import pixels
from reidloop_engine.data.images import decode
from reidloop_engine.errors import RecipeError
from reidloop_engine.memory.similarity import likeness_to_nearest
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.objects import empty_trash
from reidloop_services.core.paging import Paging
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import get_gallery, put_gallery
from reidloop_services.models.card import get_card
from reidloop_services.models.schemas import Photo
from reidloop_services.models.service import get_model
from reidloop_services.models.serving import ModelServer
from reidloop_services.ops.backups.backup import back_up
from reidloop_services.ops.backups.erasures import ErasureList, read_restrictions
from reidloop_services.ops.backups.restore import restore
from reidloop_services.ops.doctor import Doctor
from reidloop_services.ops.job_control import cancel_job
from reidloop_services.ops.notices import pending_decisions
from reidloop_services.privacy.erasure import delete_domain, erase
from reidloop_services.privacy.find_by_photo import in_domain
from reidloop_services.privacy.registry import FEATURES
from reidloop_services.privacy.schemas import ErasureRequest
from reidloop_services.sites.personal_data import EMPTIED
from reidloop_services.sites.schemas import UpdateOptions
from reidloop_services.sites.tables import Domain, Memory, MemorySource, Upload
from reidloop_services.updates.submit import update_domain
from reidloop_services.updates.views import get_domain, list_memory, next_recipe
from tests.support.deployment import open_context
from tests.support.files import zipped
from tests.support.jobs import accept, run, work
from tests.support.learning import RECIPE, TINY_OPTIONS, footage, go_live, start
from tests.support.lineage import add_learned_version
from tests.support.modes import embedded_only
from tests.support.traces import stored_bytes, traces, undeclared

NOBODY = TINY_OPTIONS | {"set": [*TINY_OPTIONS["set"], "memory.people=8", "memory.people_per_group=3"]}


def with_settings(context, **changes):
    return replace(context, settings=context.settings.model_copy(update=changes))


def sweep(context):
    for expire in (one for feature in FEATURES for one in feature.expiries):
        expire(context)
    empty_trash(context)


def groups(context):
    """The people of each group, by its memory and number."""
    found = {}
    with context.db.read() as session:
        for one in session.scalars(select(MemorySource)):
            found.setdefault((one.memory_id, one.group_number), set()).add(one.person_id)
    return found


def stored_pictures(content):
    """Whatever decodes as an image, inside archives and packs too."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from stored_pictures(archive.read(name))
    else:
        with suppress(UnidentifiedImageError):
            yield Image.open(io.BytesIO(content)).convert("RGB")


def photographs_kept(context, files):
    """By what they show, since a kept one may be blurred, resized or encoded anew."""
    real = pixels.stack(map(decode, files.values()), RECIPE.network)
    found = [one for content in stored_bytes(context) for one in stored_pictures(content)]
    return int((likeness_to_nearest(pixels.stack(found, RECIPE.network), real) > 0.8).sum())


def test_an_erasure_removes_every_image_that_a_persons_group_went_into_even_if_carried_over(context):
    go_live(context, accept(context, "a", footage("a"), **NOBODY))
    first = groups(context)
    later = iter([zipped(footage("a", range(20, 32)))])
    go_live(context, update_domain(context, "a", UpdateOptions(**NOBODY), later))
    items = list_memory(context, "a", Paging(), None).items
    assert ({one.person_id for one in items}, len({one.group for one in items})) == ({""}, 3)
    assert not undeclared(context)
    found = in_domain(ModelServer(context), "a", [Photo("", next(iter(footage("a").values())))], 50)
    assert found.people_in_groups == len(set().union(*groups(context).values())) > 0

    person, *companions = sorted(next(iter(first.values())))
    theirs = {key for key, people in groups(context).items() if person in people}
    assert len(theirs) == 2, "in the first memory, and carried into the second"
    before = [list_memory(context, "a", Paging(), version).items for version in (1, 2)]
    receipt = work(context, erase(context, ErasureRequest(domain="a", person_id=person))).result
    after = [list_memory(context, "a", Paging(), version).items for version in (1, 2)]

    gone = [[one for one in old if one not in new] for old, new in zip(before, after, strict=True)]
    assert [len({one.group for one in own}) for own in gone] == [1, 1]
    assert all(own[0].group not in {one.group for one in new} for own, new in zip(gone, after, strict=True))
    assert receipt["removed"]["memory_images"] == sum(map(len, gone))
    assert all(after)
    assert not {*companions} & set().union(*groups(context).values())
    assert not traces(context, person)
    assert EMPTIED not in receipt["not_removed"]

    everyone = sorted(set().union(*groups(context).values()))
    last = work(context, erase(context, ErasureRequest(domain="a", person_ids=everyone))).result
    assert EMPTIED in last["not_removed"]


@embedded_only
def test_new_footage_of_a_site_that_is_remembered_as_people_gives_a_memory_of_nobody(context):
    go_live(context, start(context, "a"))
    of_people = list_memory(context, "a", Paging(), None).items
    quickly = UpdateOptions(set=["train.steps=1", "style.steps=1"])
    job = update_domain(context, "a", quickly, iter([zipped(footage("a", range(20, 32)))]))
    go_live(context, job)
    assert {one.person_id for one in list_memory(context, "a", Paging(), None).items} == {""}
    assert all(one.person_id for one in of_people)
    assert list_memory(context, "a", Paging(), 1).items == of_people, "a rollback would replay it"


@embedded_only
def test_sites_with_no_style_model_are_replayed_with_style_and_teach_a_new_lineage(context):
    unstyled = NOBODY | {"set": [*NOBODY["set"], "replay.style_weight=0"]}
    work(context, accept(context, "a", footage("a"), defer=True))
    go_live(context, accept(context, "b", footage("b"), together=["a"], **unstyled))
    work(context, delete_domain(context, "a"))

    def deleted_sites(name, *changes):
        options = NOBODY | {"set": [*NOBODY["set"], *changes]}
        job = work(context, accept(context, name, footage(name), fresh=True, promote=False, **options))
        return get_card(context, job.result["model_version"]).deleted_domains

    assert deleted_sites("c") == ["a"], "its teacher had learned the site"
    assert deleted_sites("d", "replay.weight=0") == []
    with context.db.read() as session:
        styled = dict(session.execute(select(Domain.name, Memory.style_key.is_not(None)).join(Memory)).all())
    assert (styled, undeclared(context)) == ({"b": False, "c": True, "d": True}, set())


def test_one_setting_leaves_no_photograph_of_a_live_a_held_a_cancelled_or_an_earlier_upload(context):
    files = {name: footage(name) for name in "abcde"}
    everyone = {path: content for own in files.values() for path, content in own.items()}
    go_live(context, accept(context, "a", files["a"], **NOBODY))
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    sweep(context)
    assert photographs_kept(context, everyone) > 0, "its evaluation set"

    strict = with_settings(context, keep_photographs=False)
    held = work(strict, accept(strict, "b", files["b"], promote=False, **NOBODY)).result
    work(strict, accept(strict, "c", files["c"], defer=True, **NOBODY))
    cancelled = accept(strict, "d", files["d"], **NOBODY)
    run(work(strict, cancelled, until="ingest"))
    cancel_job(strict, cancelled.id)
    assert work(strict, accept(strict, "x", {"a.txt": b""}, together=["c"], **NOBODY)).state == "failed"
    sweep(strict)
    assert [name for name in "abcd" if not get_domain(strict, name).uploads[0].purged_at] == ["c"]
    assert [one.version for one in pending_decisions(strict).held_versions] == [held["model_version"]]

    version = go_live(strict, accept(strict, "e", files["e"], together=["c"], **NOBODY))
    sweep(strict)
    assert photographs_kept(context, everyone) == 0
    assert not traces(context, *everyone.values())
    assert not get_gallery(strict, "g").keep_images

    model = get_model(strict, version)
    (check,) = (one for one in model.gate.checks if one.domain == "a")
    assert "an estimate" in check.reason
    assert (model.metrics["a"].map, model.metrics["a"].estimated_loss) == (None, check.estimated_loss)
    assert [(one.domain, one.auc) for one in get_card(strict, version).membership] == [
        (one, None) for one in "ace"
    ]


@embedded_only
def test_that_setting_refuses_whatever_would_keep_photographs(context):
    strict = with_settings(context, keep_photographs=False)
    assert next_recipe(context) == next_recipe(strict) == ("default", [])
    with pytest.raises(InvalidError, match="Turn keep_evaluation_set off"):
        start(strict, "a", keep_evaluation_set=True)
    with pytest.raises(InvalidError, match="Turn keep_images off"):
        put_gallery(strict, "g", GalleryOptions(keep_images=True))
    with pytest.raises(RecipeError, match="may copy photographs"):
        accept(strict, "a", recipe="paper-small")

    def deletions(of):
        return next(one for one in Doctor(of, lambda: None).examine() if one.check == "deletions")

    add_learned_version(context, "old")
    with context.db.write() as session:
        session.execute(update(Memory).values(audit={"ceiling": None}))
    assert (deletions(context).state, "Memories of old may copy" in deletions(strict).detail) == ("ok", True)


@embedded_only
def test_after_its_deadline_a_set_is_deleted_and_an_estimate_holds_a_ruined_candidate(context, tmp_path):
    go_live(context, accept(context, "a", footage("a"), evaluation_retention_days=30, **NOBODY))
    site = get_domain(context, "a")
    assert site.evaluation_set_expires_at == site.uploads[0].created_at + timedelta(days=30)
    capped = get_domain(with_settings(context, evaluation_retention_days=10), "a")
    assert capped.evaluation_set_expires_at == site.uploads[0].created_at + timedelta(days=10)
    sweep(context)
    assert get_domain(context, "a").evaluation_images

    with context.db.write() as session:
        session.execute(update(Upload).values(created_at=now() - timedelta(days=31)))
        session.execute(update(Domain).values(evaluation_retention_days=None))
    back_up(context, backup := io.BytesIO())
    with context.db.write() as session:
        session.execute(update(Domain).values(evaluation_retention_days=30))
    target = open_context({"REIDLOOP_HOME": tmp_path / "restored"})
    listed = ErasureList(format=2, erasures=[], restrictions=read_restrictions(context))
    restore(target, io.BytesIO(backup.getvalue()), listed)
    assert not get_domain(target, "a").evaluation_images, "the deadline came after the backup"

    reading = work(context, job := start(context, "b", promote=False), until="evaluate")
    sweep(context)
    assert get_domain(context, "a").evaluation_images, "a running stage may be reading it"
    run(reading)
    sweep(context)
    site = get_domain(context, "a")
    assert (site.evaluation_images, site.evaluation_set_expires_at) == (0, None)
    (measured,) = (one for one in work(context, job).result["gate"]["checks"] if one["domain"] == "a")
    assert measured["estimated_loss"] is None

    def check_of_a(name, *changes):
        job = accept(
            context, name, footage(name), promote=False, recipe="quick", set=[*NOBODY["set"], *changes]
        )
        return next(one for one in work(context, job).result["gate"]["checks"] if one["domain"] == "a")

    harmless = check_of_a("c", "train.learning_rate=0", "train.head_learning_rate=0")
    ruined = check_of_a("d", "train.learning_rate=0.5", "replay.previous_weights_share=0")
    assert (harmless["passed"], harmless["estimated_loss"], ruined["passed"]) == (True, 0, False)
