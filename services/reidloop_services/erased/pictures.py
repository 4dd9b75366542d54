"""The images that stand for each person and each track, in the search for whom to erase."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from reidloop_engine.errors import DataError
from reidloop_services.declaration import Picture

IMAGES_PER_PERSON = 2  # from each archive or pack: all of them would take the API many minutes


def a_few_of_each(images: Iterable[Picture], read: Callable[[int], bytes]) -> Iterator[Picture]:
    """Takes every image without its content. An image with a person id stands for the person."""
    own: dict[tuple[str, str], list[tuple[int, Picture]]] = defaultdict(list)
    for index, image in enumerate(images):
        if image.person_id or image.track:
            named = image._replace(track="") if image.person_id else image
            own[named.person_id, named.track].append((index, named))
    for numbered in own.values():
        by_camera = {image.camera: (index, image) for index, image in numbered}
        in_one_camera = numbered[:: -(-len(numbered) // IMAGES_PER_PERSON)]
        for index, image in (
            [*by_camera.values()][:IMAGES_PER_PERSON] if len(by_camera) > 1 else in_one_camera
        ):
            with suppress(DataError):  # damaged inside its archive
                yield image._replace(content=read(index))
