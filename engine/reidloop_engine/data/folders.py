"""Reading people, cameras, tracks and splits from paths, by a pattern that is given or found."""

import posixpath
import re
import sys
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from reidloop_engine.data import splits
from reidloop_engine.data.folder_levels import (
    Tree,
    UnknownLayoutError,
    arrange,
    frame_in_name,
    parts_of,
    usual_depth,
)
from reidloop_engine.data.image_set import Track, clean_id
from reidloop_engine.data.listing import Listing, Rejected, Row, is_image
from reidloop_engine.data.published import Folders
from reidloop_engine.errors import DataError

FIELDS = ("split", "person", "camera", "track")
MAX_LENGTH = 300
WILDCARD = r"(\{[^{}]*\}|\*+)"

MARS_NAME = r"(?P<person>\d+|0*-1)C(?P<camera>\d+)T(?P<track>\d+)F(?P<frame>\d{1,9})"
MARKET_NAME = r"(?P<person>\d+|-1)_c(?P<camera>\d+)(s\d+)?_.+"
JUNK, DISTRACTOR = r"0*-1", "0000"  # in both of those
MSMT_NAME = r"\d+_\d+_(?P<camera>\d{1,2})_\d{4}(morning|noon|afternoon)_.+"


# A path pattern, such as `{camera}/{person}/*`: it says which part of a path is what.


class PatternError(DataError):
    def __init__(self, text: str, cause: str) -> None:
        super().__init__(
            f"The pattern {text[:MAX_LENGTH]!r} {cause}. A pattern looks like {{camera}}/{{person}}/*, "
            "and may hold {split}, {person}, {camera}, {track} and *. For videos it looks like "
            "{camera}_{start}.mp4."
        )


def syntax_fault(text: str) -> str | None:
    if len(text) > MAX_LENGTH or any(character < " " for character in text):
        return f"has a control character, or more than {MAX_LENGTH} characters"
    if re.search("[{}]", re.sub(WILDCARD, "", text)):
        return "has a brace that is not closed"
    if re.search(r"[}*]\{|\}\*", re.sub(r"\{start(:[^{}]*)?\}", "0", text)):  # a time shows where it ends
        return "does not say where one of its fields ends"
    if "**" in text:
        return "has **, where each folder needs a * of its own"
    return None


class PathPattern:
    """It describes the end of a path, so the folders that wrap a site need not be named."""

    def __init__(self, text: str) -> None:
        self.text = text = unicodedata.normalize("NFC", text)  # as paths are
        *folders, name = re.split(r"[/\\]+", text.strip().removeprefix("./").lstrip("/\\"))
        self.fields = re.findall(r"\{([^{}]*)\}", text)
        if cause := self._fault(name):
            raise PatternError(text, cause)
        self.levels = [_compile(folder) for folder in folders]
        self._has_suffix = is_image(name) or name.endswith(".*")
        self._name = _compile(name or "*")

    def _fault(self, name: str) -> str | None:
        if cause := syntax_fault(self.text):
            return cause
        if unknown := [field for field in self.fields if field not in FIELDS]:
            return f"has the unknown field {{{unknown[0]}}}"
        if len(set(self.fields)) < len(self.fields):
            return "has a field twice"
        if re.fullmatch(r"\{\w+\}", name):
            return f"ends in {name}: write {name}/* for a folder, or {name}.* for a file's name"
        return None

    def read_folder(self, parts: list[str]) -> dict[str, str] | None:
        if len(parts) < len(self.levels):
            return None
        fields: dict[str, str] = {}
        for level, part in zip(reversed(self.levels), reversed(parts), strict=False):
            if (match := level.fullmatch(part)) is None:
                return None
            fields |= match.groupdict()
        return fields

    def read_name(self, name: str) -> dict[str, str] | None:
        match = self._name.fullmatch(name if self._has_suffix else posixpath.splitext(name)[0])
        return match and match.groupdict()

    def unnamed_levels(self, depth: int) -> list[int]:
        """The folder levels of a path that give no field."""
        wrapping = depth - len(self.levels)
        return [at for at in range(depth) if at < wrapping or not self.levels[at - wrapping].groups]


def _compile(segment: str) -> re.Pattern[str]:
    """Each wildcard ends at the first place where it can, and for good, so matching never backtracks far."""
    first, *rest = re.split(WILDCARD, segment)
    expression = re.escape(first)
    for at in range(0, len(rest), 2):
        wildcard = ".*?" if rest[at] == "*" else f"(?P<{rest[at][1:-1]}>.+?)"
        step = wildcard + re.escape(rest[at + 1])
        expression += f"(?>{step})" if at + 2 < len(rest) else step
    return re.compile(expression, re.IGNORECASE | re.DOTALL)


class Found(NamedTuple):
    row: Row
    part: str | None


def read_folders(folders: Folders, *, named: bool, gallery: bool) -> Listing:
    tree = Tree.of(folders)
    naming = _naming(tree)
    arrangement = arrange(tree, named=named, names_give_people=bool(naming), gallery=gallery)
    listing, pattern = Listing("folders"), PathPattern(arrangement.pattern)
    found = list(_match(pattern, folders, listing))
    if naming and ("person" not in pattern.fields or _names_agree(naming, found)):
        found = list(_with_names(naming, found, listing))
    elif "person" not in pattern.fields:
        listing.warnings.append(
            "The folders were read as cameras, so the images have no person ids. "
            "If they are people, give the pattern {person}/*."
        )
    else:
        if not named:
            _refuse_reused_ids(found, pattern)
        if "camera" not in pattern.fields:
            found = _with_named_cameras(found)
        if not any(row.camera for row, _ in found):
            person = min(row.person_id for row, _ in found)
            listing.warnings.append(f"There are no cameras: folders such as {person!r} were read as people.")
    if arrangement.warning:
        listing.warnings.append(arrangement.warning)
    splits.place(listing, sorted(found, key=lambda one: one.row.path))
    return listing


def read_by_pattern(pattern: PathPattern, folders: Folders) -> Listing:
    listing = Listing("pattern")
    splits.place(listing, sorted(_match(pattern, folders, listing), key=lambda one: one.row.path))
    return listing


def _match(pattern: PathPattern, folders: Folders, listing: Listing) -> Iterator[Found]:
    fitting = {folder: pattern.read_folder(parts_of(folder)) for folder in folders}
    fit = {folder: folders[folder] for folder, fields in fitting.items() if fields is not None}
    depth = usual_depth(fit or folders)
    usual = [parts for parts in map(parts_of, fit) if len(parts) == depth]
    # Track ids start again in each folder, so the folders that the pattern leaves open name the recording.
    open_levels = [at for at in pattern.unnamed_levels(depth) if len({parts[at] for parts in usual}) > 1]
    for folder, paths in folders.items():
        parts = parts_of(folder)
        in_folder = fitting[folder] if len(parts) == depth else None
        for path in paths:
            in_name = pattern.read_name(path.rpartition("/")[2])
            if in_folder is None or in_name is None:
                as_others = ", as the others do" if fit.keys() - {folder} and in_name is not None else ""
                listing.rejected.append(Rejected(path, f"the path does not fit {pattern.text}{as_others}"))
                continue
            fields = in_folder | in_name
            part = splits.part_named(fields["split"]) if "split" in fields else None
            if "split" in fields and not part:
                listing.rejected.append(Rejected(path, f"its split is not {splits.EXPECTED}"))
                continue
            row = Row(path, sys.intern(fields.get("person", "").strip()), clean_id(fields.get("camera", "")))
            if "track" in fields:
                track = Track(
                    row.camera, clean_id(fields["track"]), "/".join(parts[at] for at in open_levels)
                )
                row = row._replace(track=track, frame=None if in_name else frame_in_name(path))
            yield Found(row, part)


def _read_name(naming: str, path: str) -> re.Match[str] | None:
    return re.fullmatch(naming, posixpath.splitext(posixpath.basename(path))[0], re.IGNORECASE)


def _naming(tree: Tree) -> str | None:
    """The published file names that most images have. In plain PERSON folders, Market's name nobody."""
    paths = [path for own in tree.folders.values() for path in own]
    rearranged = any(level.kind in ("split", "camera") for level in tree.levels[tree.root : tree.root + 1])
    for naming in (MARS_NAME, MARKET_NAME) if rearranged else (MARS_NAME,):
        if 2 * sum(1 for path in paths if _read_name(naming, path)) > len(paths):
            return naming
    return None


def _names_agree(naming: str, found: list[Found]) -> bool:
    matches = ((_read_name(naming, row.path), row.person_id) for row, _ in found)
    return all(match["person"].lstrip("0") == person.lstrip("0") for match, person in matches if match)


def _with_names(naming: str, found: list[Found], listing: Listing) -> Iterator[Found]:
    for row, part in found:
        if (match := _read_name(naming, row.path)) is None:
            listing.rejected.append(
                Rejected(row.path, "the name gives no person and camera, as the others do")
            )
        elif not re.fullmatch(JUNK, match["person"]):
            person = "" if match["person"] == DISTRACTOR else row.person_id or match["person"]
            row = row._replace(person_id=person, camera=row.camera or match["camera"])
            if "track" in match.groupdict():  # MARS counts tracks for each person, and frames for each track
                track = Track(row.camera, match["track"], recording=match["person"])
                row = row._replace(track=track, frame=int(match["frame"]))
            yield Found(row, part)


def _with_named_cameras(found: list[Found]) -> list[Found]:
    """The folders say who it is, and published file names still say which camera saw them."""
    for naming in (MARKET_NAME, MARS_NAME, MSMT_NAME):
        matches = [_read_name(naming, row.path) for row, _ in found]
        if 2 * sum(map(bool, matches)) > len(found):
            return [
                Found(row._replace(camera=match["camera"] if match else ""), part)
                for (row, part), match in zip(found, matches, strict=True)
            ]
    return found


def _refuse_reused_ids(found: list[Found], pattern: PathPattern) -> None:
    trained = {row.person_id for row, part in found if part in ("train", "train_all")}
    tested = {row.person_id for row, part in found if part in ("test", "query", "gallery")} - {""}
    if 2 * len(trained & tested) > len(tested):
        raise UnknownLayoutError(
            f"train and test both have {min(trained & tested)!r}, which may be one person or two",
            f"If equal ids are one person, give the pattern {pattern.text}. If not, add a manifest.csv "
            "with the columns path, person_id, camera and split.",
        )
