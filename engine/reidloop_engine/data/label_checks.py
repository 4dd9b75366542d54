"""Signs of wrong labels that show without a model."""

import hashlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
from PIL.Image import Image

from reidloop_engine.data.listing import Row

EXAMPLES = 10
FEW_IMAGES = 10
NARROWEST_FRAME = 160
UPRIGHT_FRAME = (1080, 1920)


class LabelChecks:
    """A warning that quotes a path also gives its person's id, by which an erasure finds the warning."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._digests = bytearray()  # eight bytes a row
        self._frames: list[Row] = []

    def observe(self, row: Row, image: Image) -> None:
        self._rows.append(row)
        # Of the pixels, so that other metadata or another lossless format hides no copy.
        self._digests += hashlib.sha256(image.tobytes()).digest()[:8]
        if _is_full_frame(*image.size):
            self._frames.append(row)

    def warnings(self) -> list[str]:
        return [*self._conflicting_copies(), *self._sparse_cameras(), *self._full_frames()]

    def _copies(self) -> Iterator[list[Row]]:
        digests = np.frombuffer(self._digests, np.uint64)
        _, group, sizes = np.unique(digests, return_inverse=True, return_counts=True)
        groups: dict[int, list[Row]] = {}
        for index in np.flatnonzero(sizes[group] > 1):
            groups.setdefault(group[index], []).append(self._rows[index])
        return iter(groups.values())

    def _conflicting_copies(self) -> Iterator[str]:
        of_people, of_splits = [], []
        for copies in self._copies():
            if len(people := {row.person_id: row for row in copies if row.person_id}) > 1:
                of_people.append([*people.values()])
            if len(splits := {row.split: row for row in copies}) > 1:
                of_splits.append([*splits.values()])
        for conflicts, summary in (
            (of_people, "appear under two people or more. Keep each under its own person"),
            (of_splits, "appear in two splits or more, which can raise the scores. Keep each in one"),
        ):
            if conflicts:
                yield f"{len(conflicts)} images {summary}."
            for first, second, *_ in conflicts[:EXAMPLES]:
                yield f"{_described(first)} is the same image as {_described(second)}."

    def _sparse_cameras(self) -> Iterator[str]:
        counts = Counter(row.camera for row in self._rows if row.camera)
        most = max(counts.values(), default=0)
        sparse = [
            f"{camera} ({count})"
            for camera, count in reversed(counts.most_common())
            if count <= most / (10 if count < FEW_IMAGES else 100)
        ]
        if sparse:
            yield (
                f"{len(sparse)} cameras have very few images, where the busiest has {most}: "
                f"{', '.join(sparse[:EXAMPLES])}. Check whether their names are misspelt."
            )

    def _full_frames(self) -> Iterator[str]:
        if self._frames:
            yield (
                f"{len(self._frames)} images look like full frames, such as {_described(self._frames[0])}. "
                "Crop each to one upright person."
            )


def _is_full_frame(width: int, height: int) -> bool:
    return (width > height and width >= NARROWEST_FRAME) or (width, height) == UPRIGHT_FRAME


def _described(row: Row) -> str:
    facts = filter(None, [f"person {row.person_id}" if row.person_id else "no person", row.split])
    return f"{row.path} ({', '.join(facts)})"
