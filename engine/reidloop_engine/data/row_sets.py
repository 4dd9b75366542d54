"""An upload's rows as the sets that training and evaluation read."""

from collections.abc import Callable, Sequence

from reidloop_engine.data import images
from reidloop_engine.data.image_set import ImageSet, Label
from reidloop_engine.data.listing import Row
from reidloop_engine.data.masking import mask_face
from reidloop_engine.data.sources import Files

MAX_EVALUATION_SIDE = 512


def _image_set(
    rows: list[Row], labels: list[Label], read: Callable[[int], bytes], paths: Sequence[str]
) -> ImageSet:
    if not any(row.track for row in rows):
        return ImageSet(labels, read, paths)
    return ImageSet(labels, read, paths, [row.track for row in rows], [row.frame for row in rows])


def training_set(files: Files, rows: list[Row]) -> ImageSet:
    paths = [row.path for row in rows]
    labels = [Label(row.person_id, row.camera) for row in rows]
    return _image_set(rows, labels, lambda index: files[paths[index]].load(), paths)


def evaluation_set(files: Files, rows: list[Row], *, with_tracks: bool) -> ImageSet:
    def read(index: int) -> bytes:
        image = images.decode(files[rows[index].path].load())
        image.thumbnail((MAX_EVALUATION_SIDE, MAX_EVALUATION_SIDE))
        return images.encode_jpeg(mask_face(image, tracked=bool(rows[index].track)))

    labels = [Label(row.person_id, row.camera, row.split or "gallery") for row in rows]
    return _image_set(rows, labels, read, ()) if with_tracks else ImageSet(labels, read)
