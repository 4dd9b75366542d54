import io
from collections import defaultdict
from types import SimpleNamespace

import pytest

from reidloop_engine.data.archives import open_source
from reidloop_engine.video.cutting import cut_footage
from reidloop_engine.video.recordings import find_footage
from tests.support.files import zipped
from tests.support.video import person_in


def no_detector(frame):
    raise AssertionError("The detector was asked.")


@pytest.fixture
def cut():
    def run(upload, detect=no_detector, layout=None, **options):
        saved = {}
        with open_source(io.BytesIO(zipped(upload))) as files:
            listing = cut_footage(find_footage(files, layout, **options), files, detect, saved.__setitem__)
        tracks = defaultdict(list)
        for row in listing.rows:
            tracks[row.track].append(saved[row.path])

        def people():
            return {track.key: set(map(person_in, crops)) for track, crops in tracks.items()}

        return SimpleNamespace(**vars(listing), saved=saved, tracks=tracks, people=people)

    return run
