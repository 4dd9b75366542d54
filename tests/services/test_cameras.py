"""A gallery's cameras are found without reading its items."""

from sqlalchemy import insert

from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.galleries.service import (
    centred_cameras,
    find_gallery,
    get_gallery,
    list_cameras,
    put_gallery,
)
from reidloop_services.galleries.tables import GalleryItem
from tests.support.modes import both_modes, embedded_only


def fill(context, name, seen):
    put_gallery(context, name, GalleryOptions())
    with context.db.write() as session:
        own = {"gallery_id": find_gallery(session, name).id}
        session.execute(insert(GalleryItem), [own | {"camera": at, "person_id": who} for at, who in seen])


@both_modes
def test_cameras_are_listed_by_name_and_centred_once_they_have_seen_ten_people(context):
    fill(context, "other", [("aa", None)] * 200)
    mixed = [("b", who) for who in [*"12345", *[None] * 5]]
    fill(context, "g", [("c", None)] * 60 + [("a", "ann")] * 29 + [(None, None)] * 9 + mixed)
    assert (list_cameras(context, "g", 9), list_cameras(context, "g", 2)) == (["a", "b", "c"], ["a", "b"])
    assert get_gallery(context, "g").centred_cameras == []
    fill(context, "g", [("a", "ann")])
    assert get_gallery(context, "g").centred_cameras == ["b", "c"]


@embedded_only
def test_the_work_does_not_grow_with_the_gallery(context):
    def steps():
        taken = []
        with context.db.read() as session:
            connection = session.connection().connection.driver_connection
            connection.set_progress_handler(lambda: taken.append(1), 10)
            assert centred_cameras(session, find_gallery(session, "g")) == ["a", "b"]
            connection.set_progress_handler(None, 0)
        return len(taken)

    fill(context, "g", [(camera, f"a{number}") for camera in "ab" for number in range(100)])
    small = steps()
    fill(context, "g", [(camera, f"b{number}") for camera in "ab" for number in range(2000)])
    assert steps() < 2 * small
