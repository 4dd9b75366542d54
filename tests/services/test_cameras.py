"""A gallery's cameras are found, and its people removed, without reading all of its items."""

from contextlib import contextmanager

import pytest
from sqlalchemy import insert

from reidloop_services.galleries.personal_data import remove_items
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


@contextmanager
def counted_steps(session):
    taken, connection = [], session.connection().connection.driver_connection
    connection.set_progress_handler(lambda: taken.append(1), 10)
    yield taken
    connection.set_progress_handler(None, 0)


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
        with context.db.read() as session, counted_steps(session) as taken:
            assert centred_cameras(session, find_gallery(session, "g")) == ["a", "b"]
        return len(taken)

    fill(context, "g", [(camera, f"a{number}") for camera in "ab" for number in range(100)])
    small = steps()
    fill(context, "g", [(camera, f"b{number}") for camera in "ab" for number in range(2000)])
    assert steps() < 2 * small


@embedded_only
@pytest.mark.parametrize("people", [[], ["ann", "bob"]])
def test_the_work_of_removing_people_does_not_grow_with_the_gallery(context, people):
    def steps():
        fill(context, "g", [("a", person) for person in [*people, "other"]])
        with context.db.write() as session, counted_steps(session) as taken:
            gallery = find_gallery(session, "g")
            assert remove_items(session, gallery, GalleryItem.person_id.in_(people))["items"] == len(people)
        return len(taken)

    small = steps()
    fill(context, "g", [("a", "other")] * 2000)
    assert steps() < 2 * small
