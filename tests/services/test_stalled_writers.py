"""A writer that stalls between an object and its row, for so long that the sweeper removes the object."""

import hashlib
import io
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from reidloop_engine.search.flat import encode_labels
from reidloop_engine.search.index import ExactBlock, Segment
from reidloop_services.core import objects
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import UnavailableError
from reidloop_services.core.health import outages_as_errors
from reidloop_services.core.objects import store_is_ours
from reidloop_services.core.storage.store import MissingObjectError
from reidloop_services.galleries.enrolment import enrol
from reidloop_services.galleries.entries import Entry
from reidloop_services.galleries.index.segments import writing
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import put_gallery
from reidloop_services.imports.job import start_import
from reidloop_services.models.schemas import Photo
from reidloop_services.models.serving import ModelServer
from reidloop_services.privacy.orphans import referenced_keys, remove_orphans
from reidloop_services.uploads.transfers import NewTransfer, begin_transfer, receive_part
from tests.support.deployment import stored_keys
from tests.support.files import picture
from tests.support.jobs import accept
from tests.support.learning import add_version
from tests.support.modes import embedded_only

pytestmark = embedded_only


def send_a_part(context):
    part = {"size": 1, "sha256": hashlib.sha256(b"x").hexdigest()}
    transfer, _ = begin_transfer(context, NewTransfer(domain="a", parts=[part]))
    receive_part(context, transfer.id, 0, iter([b"x"]))


def write_a_segment(context):
    block = ExactBlock(np.array([1]), encode_labels([(None, None, None)]), np.ones((1, 4), np.float32))
    with writing(context, "g", Segment.compress(block)):
        pass


def test_no_row_is_written_for_an_object_that_the_sweeper_may_have_taken(context, monkeypatch):
    add_version(context)
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    assert store_is_ours(context)
    put, lost = context.store.put, [timedelta()]

    def put_and_stall(key, content):
        put(key, content)
        remove_orphans(context, remove_orphans(context, set()))
        lost[0] += timedelta(seconds=context.settings.orphan_seconds)

    monkeypatch.setattr(context.store, "put", put_and_stall)
    monkeypatch.setattr(objects, "now", lambda: now() + lost[0])
    in_torch = replace(context, settings=context.settings.model_copy(update={"serving_runtime": "torch"}))
    for write in (
        lambda: accept(context, "a"),
        lambda: start_import(context, "g", iter([b"an archive"])),
        lambda: enrol(ModelServer(in_torch), "g", [Entry(Photo("crop", picture()))]),
        lambda: send_a_part(context),
        lambda: write_a_segment(context),
    ):
        lost[0] = timedelta()
        with pytest.raises(UnavailableError, match="object store"), outages_as_errors():
            write()
        assert referenced_keys(context) == stored_keys(context)


def test_the_time_that_an_upload_takes_to_arrive_does_not_count(context, monkeypatch):
    lost = [timedelta()]

    class Slow(io.BytesIO):
        def read(self, size=-1):
            lost[0] += timedelta(hours=1)
            return super().read(size)

    monkeypatch.setattr(objects, "now", lambda: now() + lost[0])
    with objects.stored(context, "models/slow", Slow(b"x")):
        pass
    assert context.store.get("models/slow") == b"x"


def test_a_partial_file_that_is_deleted_under_its_writer_is_a_missing_object(context):
    class Overtaken(io.BytesIO):
        def read(self, size=-1):
            context.store.delete(stored_keys(context))
            return super().read(size)

    with pytest.raises(MissingObjectError):
        context.store.put("models/a/b", Overtaken(b"x"))
