"""The `tracks` layout: CAMERA/.../TRACK/IMAGE, as trackers save their crops."""

import re

from reidloop_engine.data.levels import Tree, kind_of, parts_of
from reidloop_engine.data.listing import Listing, Rejected, Row, clean_id
from reidloop_engine.data.published import Folders
from reidloop_engine.data.splitting import MIN_EVALUATION_PEOPLE, MIN_TRAIN_PEOPLE
from reidloop_engine.data.tracks import Track

# Trackers built on YOLO write crops/CLASS/TRACK, with the class's name or its number in COCO.
CLASS_FOLDER = r"(?:^|/)crops/(?:[^/]+/)??(?P<kind>[^/]+)/(?P<track>\d+)$"
PERSON_CLASS = r"persons?|people|pedestrians?|0"
HOLDS_TRACKS = r"track(let)?s"
SCAFFOLDING = rf"crops|track(let)?s?|runs|images|{PERSON_CLASS}"


def saved_by_tracker(folders: Folders, *, gallery: bool) -> bool:
    """People keep their own tracks in folders too, so a track's name alone is not enough."""
    if _by_class(folders, sure=False):
        return True
    tree = Tree.of(folders)
    if not ends_in_tracks(tree):
        return False
    *above, last = tree.levels
    if any(level.kind == "person" for level in above):
        return False
    if tree.root == len(above):
        return any(level.kind == "camera" for level in above)
    first, *between = above[tree.root :]
    if first.kind in ("camera", "day"):
        return True
    if gallery or first.kind == "split" or any(level.kind == "camera" for level in between):
        return False
    return len(first.names) < min(MIN_TRAIN_PEOPLE + MIN_EVALUATION_PEOPLE, len(last.names))


def ends_in_tracks(tree: Tree) -> bool:
    """Whether the last folders are named like tracks."""
    if tree.root == len(tree.levels):
        return False
    *above, last = tree.levels
    under_tracks = any(re.fullmatch(HOLDS_TRACKS, min(level.names), re.IGNORECASE) for level in above)
    return last.kind == "track" or (last.kind == "number" and under_tracks)


def read_tracks(folders: Folders, *, detected: bool) -> Listing:
    listing = Listing("tracks")
    if of_people := _by_class(folders, sure=not detected):
        if others := [path for folder, paths in folders.items() if folder not in of_people for path in paths]:
            listing.warnings.append(
                f"{len(others)} images are in no person's track, and were passed over, such as {others[0]}."
            )
        folders = of_people
    tree = Tree.of(folders)
    at = _camera_level(tree)
    root = min(tree.root, len(tree.levels) - 1)
    for folder, paths in folders.items():
        *above, track_id = parts_of(folder) or [""]
        if not track_id or len(above) < max(root, 0 if at is None else at + 1):
            listing.rejected += [
                Rejected(path, "the path does not fit CAMERA/.../TRACK/IMAGE") for path in paths
            ]
            continue
        camera = "" if at is None else clean_id(above[at])
        between = [part for level, part in enumerate(above) if level >= root and level != at]
        recording = re.sub(f"(^|/)crops/({PERSON_CLASS})$", "", "/".join(between), flags=re.IGNORECASE)
        track = Track(camera, clean_id(track_id), recording)
        listing.rows += [Row(path, "", camera, None, track, frame_in_name(path)) for path in paths]
    listing.rows.sort(key=lambda row: row.path)
    if detected:
        listing.warnings.append(
            f"Folders such as {tree.example.rpartition('/')[0]} were read as a tracker's tracks, with no "
            "person ids. If they are people, give a pattern such as {camera}/{person}/*."
        )
    return listing


def frame_in_name(path: str) -> int | None:
    number = re.search(r"(?:/|frame[_-]?)(\d{1,15})\.\w+$", path, re.IGNORECASE)
    return int(number[1]) if number else None


def _by_class(folders: Folders, *, sure: bool) -> Folders:
    """The tracks of people, where most images lie in a tracker's folders for classes."""
    matches = {folder: match for folder in folders if (match := re.search(CLASS_FOLDER, folder))}
    if 2 * sum(len(folders[folder]) for folder in matches) <= sum(map(len, folders.values())):
        return {}
    kinds = {match["kind"] for match in matches.values()}
    runs = {folder[: match.start()] for folder, match in matches.items()}
    if not sure and len(runs) == 1 and len(kinds) > 1 and kind_of(kinds) == "number":
        return {}  # as likely PERSON/CAMERA, counted from 0
    classes = PERSON_CLASS if sure else "person|pedestrian|0"  # crops/people/7 is a person's own folder
    wanted = {kind for kind in kinds if re.fullmatch(classes, kind, re.IGNORECASE)}
    return {folder: folders[folder] for folder, match in matches.items() if match["kind"] in wanted}


def _is_scaffolding(name: str) -> bool:
    return bool(re.fullmatch(SCAFFOLDING, name, re.IGNORECASE))


def _camera_level(tree: Tree) -> int | None:
    """One that varies and is named like cameras; else the first that varies; else the nearest wrapper."""
    above = dict(enumerate(tree.levels[:-1]))
    varying = [at for at, level in above.items() if len(level.names) > 1]
    named = [at for at, level in above.items() if level.kind == "camera"]
    not_days = [at for at in varying if above[at].kind != "day"]
    wrappers = [
        at for at in reversed(above) if at not in varying and not _is_scaffolding(min(above[at].names))
    ]
    return next(iter([at for at in named if at in varying] + not_days + named + wrappers), None)
