"""Finding the files of a manifest that holds the paths of the machine that wrote it."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from reidloop_engine.data.sources import MAX_DEPTH, Files, normal_path
from reidloop_engine.errors import DataError

SAMPLE = 20
MOST_ORIGINS = 16  # folders of that machine


def locate(written: Collection[str], root: str, files: Files, warnings: list[str]) -> dict[str, str]:
    """Each written path's place in the upload, or else where it should have been.

    One folder stands for another in all paths alike, so that a missing file never takes its namesake's place.
    """
    places = {path: _beside(root, path) for path in written}
    missing = [path for path, place in places.items() if place not in files]
    mostly = 2 * len(missing) > len(places)
    left = {path: normal_path(path) for path in missing if mostly or _is_absolute(path)}
    free = files.keys() - places.values() if left else set()
    for _ in range(MOST_ORIGINS):
        if not left or (move := _find_move([*left.values()], root, free)) is None:
            break
        theirs, ours = move
        for path in [path for path, plain in left.items() if plain.startswith(theirs)]:
            places[path] = ours + left.pop(path)[len(theirs) :]
        free -= set(places.values())
        left = {path: plain for path, plain in left.items() if _is_absolute(path)}
        where = repr(ours) if ours else "the top of the upload"
        warnings.append(f"The manifest's paths{theirs and f' under {theirs!r}'} were found in {where}.")
    return places


def _beside(root: str, path: str) -> str:
    place = normal_path(f"{root}/{path}")
    return posixpath.normpath(place) if ".." in place else place


def _is_absolute(path: str) -> bool:
    return bool(re.match(r"(.:|file:|~)?[/\\]", path))


def _cuts(path: str) -> Iterator[tuple[str, str]]:
    """Each way to part it into a leading folder and the rest."""
    parts = path.rsplit("/", MAX_DEPTH)
    for count in range(1, len(parts) + 1):
        tail = "/".join(parts[-count:])
        yield path[: -len(tail)] if tail else path, tail


def _find_move(paths: list[str], root: str, free: Collection[str]) -> tuple[str, str] | None:
    """The folder in the written paths, and the upload's folder that it stands for."""
    heads = defaultdict(list)
    for path in paths[:: -(-len(paths) // SAMPLE)]:
        for head, tail in _cuts(path):
            heads[tail].append(head)
    votes = Counter(
        (theirs, ours)
        for path in free
        if path.rpartition("/")[2] in heads
        for ours, tail in _cuts(path)
        for theirs in heads.get(tail, ())
        # A file's name alone does not show that one folder is another under a new name.
        if "/" in tail or not theirs or f"{root}/".startswith(ours)
    )
    if not votes:
        return None
    ranks = {move: (-count, len(move[0])) for move, count in votes.items()}
    best = min(ranks.values())
    first, *others = sorted(move for move, rank in ranks.items() if rank == best)
    if rivals := [ours for theirs, ours in others if theirs == first[0]]:
        raise DataError(
            f"its paths fit the files both in {first[1]!r} and in {rivals[0]!r}. "
            "Write them relative to the manifest, or remove one of the folders."
        )
    return first
