"""The images that stand for each person, in the search for whom to erase."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from reidloop_engine.data.image_set import read_pack
from reidloop_services.declaration import Picture
from reidloop_services.storage.store import MissingObjectError, Store

IMAGES_PER_PERSON = 2  # from each pack: a whole one would take the API many minutes


def pictures_in_pack(store: Store, key: str) -> Iterator[Picture]:
    with suppress(MissingObjectError), store.open(key) as file:
        pack = read_pack(file)
        for person_id, own in pack.by_person.items():
            by_camera = {pack.labels[index].camera: index for index in own}
            for index in islice(by_camera.values(), IMAGES_PER_PERSON):
                yield Picture(person_id, pack.read(index))
