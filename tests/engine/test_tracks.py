import io
import json
import zipfile

import pytest

from reidloop_engine.data.image_set import ImageSet, Label, Track, read_pack, write_pack

ONE, TWO = Track("gate", "1", "monday", 10, 20), Track("gate", "2", "monday", 20, 30)


def packed(images):
    file = io.BytesIO()
    write_pack(images, file)
    return json.loads(zipfile.ZipFile(file).read("index.json"))["format"], read_pack(file)


@pytest.mark.parametrize(
    ("other", "beside"),
    [
        (TWO, True),
        (ONE, False),
        (TWO._replace(first_frame=21), False),
        (TWO._replace(recording="tuesday"), False),
        (TWO._replace(camera="lobby"), False),
        (Track("gate", "2", "monday"), False),
    ],
)
def test_tracks_are_two_people_only_where_they_share_a_frame(other, beside):
    assert ONE.is_beside(other) == other.is_beside(ONE) == beside


def test_keys_differ_whatever_the_names_hold():
    tracks = [Track("a/b", "c"), Track("a", "c", "b"), Track("a", "b/c"), Track("a%2Fb", "c")]
    assert len({track.key for track in tracks}) == len(tracks)


def test_a_pack_and_a_subset_keep_the_tracks():
    labels = [Label("", "gate"), Label("ana", "gate"), Label("", "gate"), Label("", "gate")]
    images = ImageSet(labels, lambda index: bytes([index]), (), [ONE, None, TWO, ONE], [15, None, 22, 11])
    format, stored = packed(images)
    assert (format, stored.by_track) == (2, {ONE: [3, 0], TWO: [2]})
    some = stored.at([2, 3])
    assert (some.by_track, some.frames, some.read(1)) == ({ONE: [1], TWO: [0]}, [22, 11], b"\x03")
    assert packed(stored.only({"ana"}))[0] == 1
