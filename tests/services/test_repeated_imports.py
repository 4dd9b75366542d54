"""An import leaves out what another has enrolled, and says so."""

import pytest
from sqlalchemy import delete, func, select, update

from reidloop.cli.views import show_outcome
from reidloop_services.core.objects import Trash
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import get_gallery, put_gallery
from reidloop_services.galleries.tables import GalleryItem, ImportedItem
from reidloop_services.imports import stage
from reidloop_services.imports.job import ImportOptions, start_import
from reidloop_services.privacy.erasure import erase
from reidloop_services.privacy.inventory import take_inventory
from reidloop_services.privacy.schemas import ErasureRequest
from tests.support.files import pictures, tarred, zipped
from tests.support.jobs import work
from tests.support.learning import add_version
from tests.support.modes import both_modes, embedded_only

FILES = pictures(f"{person}/{shot}.jpg" for person in ("ann", "bea") for shot in range(8))


@pytest.fixture(autouse=True)
def _galleries(context):
    add_version(context)
    for name in ("g", "other"):
        put_gallery(context, name, GalleryOptions())


def send(context, archive, gallery="g", **options):
    return start_import(context, gallery, iter([archive]), reading=ImportOptions(**options))


def counts(job):
    return job.result["enrolled"], job.result["items"], job.result["repeated"]


def test_the_same_images_are_enrolled_once_however_they_are_packed(context, capsys):
    assert counts(work(context, send(context, zipped(FILES)))) == (16, 16, 0)
    again = work(context, send(context, zipped(FILES)))
    assert counts(again) == (0, 0, 16)
    show_outcome(again.model_dump())
    assert "already enrolled 16 of these images" in capsys.readouterr().out
    assert "erase the items and import again" in again.result["warnings"][-1]
    more = {f"export/{path}": content for path, content in pictures([*FILES, "cy/0.jpg"]).items()}
    assert counts(work(context, send(context, tarred(more)))) == (1, 1, 16)
    assert get_gallery(context, "g").item_count == 17
    assert counts(work(context, send(context, zipped(FILES), "other"))) == (16, 16, 0)

    work(context, erase(context, ErasureRequest(gallery="g", person_id="ann")))
    [digests] = [one for one in take_inventory(context).items if one.kind == "import_digests"]
    assert [(part.gallery, part.count) for part in digests.breakdown] == [("g", 9), ("other", 16)]
    with context.db.read() as session:
        assert session.scalar(select(func.count()).select_from(ImportedItem)) == 25


@embedded_only
def test_the_same_images_under_other_labels_are_enrolled_with_a_warning(context):
    work(context, send(context, zipped(FILES)))
    as_tracks = work(context, send(context, zipped(FILES), pattern="{track}/*"))
    assert counts(as_tracks) == (16, 2, 0)
    assert "holds 2 of these items twice" in as_tracks.result["warnings"][-1]
    assert counts(work(context, send(context, zipped(FILES), pattern="{track}/*"))) == (0, 0, 16)


@both_modes
def test_two_imports_at_once_enrol_each_image_once(context, monkeypatch):
    first, rival = send(context, zipped(FILES)), send(context, zipped(dict([*FILES.items()][4:12])))

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        work(context, rival)
        return stage.enrol(*arguments, **options)

    monkeypatch.setattr(stage, "enrol", overtaken)
    assert counts(work(context, first)) == (8, 8, 8)
    assert get_gallery(context, "g").item_count == 16


@embedded_only
def test_a_second_import_gives_known_items_what_they_lack_unless_they_go_meanwhile(context, monkeypatch):
    rows = [f"{path},door,{path[:3]},{frame}" for frame, path in enumerate(FILES, 1)]
    archive = zipped(FILES | {"manifest.csv": "\n".join(["path,camera,track_id,frame", *rows]).encode()})
    work(context, send(context, archive))
    put_gallery(context, "g", GalleryOptions(keep_images=True))
    with context.db.write() as session:
        staying, *others = session.scalars(select(GalleryItem).order_by(GalleryItem.id))
        metadata = staying.user_metadata
        session.execute(update(GalleryItem).values(user_metadata=None))
    stored, keep_images = [], stage.keep_images

    def keep_and_lose_the_others(*arguments):
        with context.db.write() as session:
            session.execute(delete(GalleryItem).where(GalleryItem.id != staying.id))
        stored.append(keep_images(*arguments))
        return stored[-1]

    monkeypatch.setattr(stage, "keep_images", keep_and_lose_the_others)
    again = work(context, send(context, archive))
    assert (counts(again), again.result["warnings"][-1][:17]) == ((0, 0, 16), "1 known items got")
    with context.db.read() as session:
        item, trash = session.scalars(select(GalleryItem)).one(), set(session.scalars(select(Trash.key)))
    assert metadata
    assert item.user_metadata == metadata
    assert context.store.get(item.image_key)
    spares = set(stored) - {item.image_key}
    assert len(spares) == len(others) > 0
    held = {one.key for one in context.store.list("")}
    assert all(key in trash or key not in held for key in spares)
