"""Recognising and reading the layouts of published data sets, from one table of their namings."""

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from reidloop_engine.data.archives import MAX_ENTRIES, Files, normal_path
from reidloop_engine.data.image_set import Split
from reidloop_engine.data.listing import Listing, Rejected, Row, is_image
from reidloop_engine.errors import DataError

Reader = Callable[[re.Match[str], str], str]  # from the name's match and its marker folder
PRID_SHARED_PEOPLE = 200

MAX_LIST_BYTES = 128 * 2**20
Folders = dict[str, list[str]]  # each folder's images


@dataclass(frozen=True)
class Pattern:
    """A published data set's naming."""

    name: str
    expected: str
    stem: str  # a regular expression with a `person` group
    camera: Reader
    folders: Mapping[str, Split | None] = field(default_factory=dict)  # the markers, in lower case
    flat: bool = False  # whether the images may all lie in one folder of any name
    passed_over: tuple[str, ...] = ()  # how the last folders of its extras begin, as regular expressions
    junk_id: str | None = None
    distractor_id: str | None = None  # a regular expression
    person: Reader = lambda match, _: match["person"]
    lists: Mapping[str, Split] = field(default_factory=dict)  # files of `path id` lines, beside the markers
    fewest_markers: int = 0  # for detection, where the names alone prove little
    foreign: str | None = None  # one path that holds this rules detection out
    caution: str | None = None  # the warning, where it is detected and yet might be another layout

    def match(self, path: str) -> re.Match[str] | None:
        return re.fullmatch(self.stem, posixpath.splitext(posixpath.basename(path))[0], re.IGNORECASE)

    def marker(self, folder: str) -> str | None:
        """The marker in which the folder's path ends. Listed images may lie one folder deeper."""
        own = f"/{folder.lower()}"
        ends = (own, posixpath.dirname(own)) if self.lists else (own,)
        return next((marker for end in ends for marker in self.folders if end.endswith(f"/{marker}")), None)

    def passes_over(self, folder: str) -> bool:
        return any(re.search(f"(^|/){extra}[^/]*$", folder, re.IGNORECASE) for extra in self.passed_over)


def _named_camera(match: re.Match[str], _: str) -> str:
    return match["camera"]


def listed_person(number: str, marker: str) -> str:
    """MSMT17's training and test sets reuse numbers for different people."""
    return f"{'train' if 'train' in marker else 'test'}-{number.lstrip('0') or '0'}"


def _prid_person(match: re.Match[str], camera: str) -> str:
    person = match["person"]
    return person if int(person) <= PRID_SHARED_PEOPLE else f"{camera}-{person}"


def _cuhk02_split(pair: int, camera: int) -> Split:
    return "train" if pair < 5 else "query" if camera == 1 else "gallery"


PATTERNS = (
    Pattern(
        "market",
        "0002_c1s1_000451_03.jpg in bounding_box_train, query, bounding_box_test or one flat folder",
        r"(?P<person>-1|\d+)_c(?P<camera>\d+)(s\d+)?_.+",
        _named_camera,
        {"bounding_box_train": "train", "query": "query", "bounding_box_test": "gallery"},
        flat=True,
        passed_over=("gt_",),
        junk_id="-1",
        distractor_id="0000",
    ),
    Pattern(
        "msmt17",
        "0000_000_01_0303morning_0015_0.jpg, whose third field is the camera",
        r"(?P<person>[^_]+)_[^_]+_(?P<camera>\d{1,2})(_.*)?",
        _named_camera,
        {"train": "train", "mask_train_v2": "train", "test": "gallery", "mask_test_v2": "gallery"},
        person=lambda match, marker: listed_person(match["person"], marker),
        lists={
            "list_train.txt": "train",
            "list_val.txt": "train",
            "list_query.txt": "query",
            "list_gallery.txt": "gallery",
        },
    ),
    Pattern(
        "cuhksysu",
        "PERSON_sSCENE_INDEX_HARD.jpg in train, query or gallery",
        r"(?P<person>[^_]+)_s\d+_\d+_[^_]+",
        lambda *_: "",
        {"train": "train", "query": "query", "gallery": "gallery"},
        passed_over=("combine",),  # a second copy of all three
    ),
    Pattern(
        "viper",
        "PERSON_ANGLE.bmp in cam_a or cam_b",
        r"(?P<person>\d+)_\d+",
        lambda _, folder: folder,
        {"cam_a": None, "cam_b": None},
    ),
    Pattern(
        "cuhk01",
        "PPPPNNN.png, with shots 001 to 004",
        r"(?P<person>\d{4})00(?P<shot>[1-4])",
        lambda match, _: "1" if match["shot"] in "12" else "2",
        flat=True,
        foreign=r"(^|/)\d{4}(?!00[1-4])\d{3}\.p?j\w+$",  # i-LIDS, out of its folder
    ),
    Pattern(
        "cuhk02",
        "PERSON_*.png in P1/cam1 to P5/cam2",
        r"(?P<person>\d{1,5})_.+",
        lambda _, marker: marker.replace("p", "P").replace("/", "-"),
        {f"p{pair}/cam{camera}": _cuhk02_split(pair, camera) for pair in range(1, 6) for camera in (1, 2)},
        person=lambda match, marker: f"P{marker[1]}-{match['person']}",
        foreign=r"(^|/)(?!p[1-5]/cam[12]/)[^/]+/cam\d+/[^/]+$",  # PERSON/CAMERA, with people such as P6
        caution="P1 to P5 were read as CUHK02's camera pairs. If they are people, choose the layout folders.",
    ),
    Pattern(
        "prid",
        "person_0001.png in single_shot/cam_a or single_shot/cam_b",
        r"person_(?P<person>\d{1,9})",
        lambda _, folder: folder,
        {"cam_a": None, "cam_b": None},
        passed_over=("multi_shot/cam_[ab]/",),
        person=_prid_person,
        foreign=r"^(?!(.*/)?single_shot/).*cam_[ab]/",  # a site's own cameras may share more than 200 people
    ),
    Pattern(
        "grid",
        "PERSON_CAMERA_*.jpeg in probe or gallery",
        r"(?P<person>\d{1,5})_(?P<camera>\d{1,2})_.+",
        _named_camera,
        {"probe": None, "gallery": None},
        distractor_id="0+",
        fewest_markers=2,
    ),
    Pattern(
        "ilids",
        "PPPPNNN.jpg in Persons",
        r"(?P<person>\d{4})(?P<camera>\d{3})",
        _named_camera,
        {"persons": None},
        flat=True,
        fewest_markers=1,
        foreign=r"(^|/)(0000(?!00)\d{3}|\d{4}[1-9]\d\d)\.\w+$",  # frames, numbered through
    ),
    Pattern(
        "sensereid",
        "PERSON_CAMERA.jpg in test_probe or test_gallery",
        r"(?P<person>\d+)_(?P<camera>\d+)",
        _named_camera,
        {"test_probe": "query", "test_gallery": "gallery"},
    ),
)


def by_folder(paths: Iterable[str]) -> Folders:
    folders = defaultdict(list)
    for path in paths:
        folders[path.rpartition("/")[0]].append(path)
    return folders


def detect(files: Files, folders: Folders) -> Pattern | None:
    """Lists say more than marker folders, and those more than names alone."""
    for pattern in PATTERNS:
        if pattern.lists and _find_lists(pattern, files) and any(map(pattern.marker, folders)):
            paths = [path for own in folders.values() for path in own]
            if 2 * sum(1 for path in paths if pattern.match(path)) > len(paths):
                return pattern
    fitting = [pattern for pattern in PATTERNS if not pattern.lists and _fits(pattern, folders)]
    return max(fitting, key=lambda pattern: any(map(pattern.marker, folders)), default=None)


def _wanted(pattern: Pattern, folders: Folders) -> Folders:
    return {folder: paths for folder, paths in folders.items() if not pattern.passes_over(folder)}


def _roots(pattern: Pattern, folders: Iterable[str]) -> set[str]:
    return {folder[: -len(marker)] for folder in folders if (marker := pattern.marker(folder))}


def _fits(pattern: Pattern, folders: Folders) -> bool:
    if not (pattern.flat or any(map(pattern.marker, folders))):
        return False
    folders = _wanted(pattern, folders)
    counts = {folder: sum(1 for path in paths if pattern.match(path)) for folder, paths in folders.items()}
    if 2 * sum(counts.values()) <= sum(map(len, folders.values())):
        return False
    used = [folder for folder, count in counts.items() if count]
    if len(set(filter(None, map(pattern.marker, used)))) < pattern.fewest_markers:
        return False
    matches = filter(None, (pattern.match(path) for folder in used for path in folders[folder]))
    if not pattern.distractor_id and all(match["person"] == "0000" for match in matches):
        return False  # 0000001.png is the first of some numbered files, and not a shot of the person 0000
    paths = (path for own in folders.values() for path in own)
    if pattern.foreign and any(map(re.compile(pattern.foreign, re.IGNORECASE).search, paths)):
        return False
    # Markers that repeat, as in PERSON/cam_a, are cameras of the folders layout.
    return len(_roots(pattern, used)) == 1 or (pattern.flat and len(used) == 1)


def read_pattern(pattern: Pattern, files: Files, folders: Folders) -> Listing:
    if pattern.lists:
        return _read_lists(pattern, files)
    listing = Listing(pattern.name)
    folders = _wanted(pattern, _without_copies(pattern, folders, listing))
    used = [folder for folder, paths in folders.items() if any(map(pattern.match, paths))]
    flat = pattern.flat and len(used) == 1
    if len(roots := _roots(pattern, used)) > 1:
        listing.warnings.append(f"The layout appears in {len(roots)} places, which were read as one site.")
    for folder, paths in folders.items():
        marker = pattern.marker(folder) or ""
        for path in paths:
            match = pattern.match(path)
            if match is None or not (flat or marker):
                listing.rejected.append(_misfit(pattern, path))
            elif (person_id := pattern.person(match, marker)) != pattern.junk_id:
                if pattern.distractor_id and re.fullmatch(pattern.distractor_id, person_id):
                    person_id = ""
                split = None if flat else pattern.folders[marker]
                listing.rows.append(_row(path, person_id, pattern.camera(match, marker), split))
    listing.rows.sort()
    return listing


def _without_copies(pattern: Pattern, folders: Folders, listing: Listing) -> Folders:
    """Tutorials copy a data set into folders of their own, beside the original."""
    own = {folder for folder in folders if pattern.marker(folder) or pattern.passes_over(folder)}
    names = {posixpath.basename(path) for folder in own for path in folders[folder]}
    copies = {
        folder
        for folder, paths in folders.items()
        if folder not in own and all(posixpath.basename(path) in names for path in paths)
    }
    if copies:
        listing.warnings.append(
            f"{sum(len(folders[folder]) for folder in copies)} images seem to be a rearranged copy of the "
            f"others, and were passed over, such as {folders[min(copies)][0]}."
        )
    return {folder: paths for folder, paths in folders.items() if folder not in copies}


def _row(path: str, person_id: str, camera: str, split: Split | None) -> Row:
    return Row(path, sys.intern(person_id), sys.intern(camera), split)


def _misfit(pattern: Pattern, path: str) -> Rejected:
    return Rejected(path, f"the name does not fit {pattern.expected}")


def _find_lists(pattern: Pattern, files: Files) -> list[str]:
    return [path for path in files if path.rpartition("/")[2].lower() in pattern.lists]


def _read_lists(pattern: Pattern, files: Files) -> Listing:
    lists = _find_lists(pattern, files)
    if len(set(map(posixpath.dirname, lists))) != 1:
        raise DataError(
            f"The layout {pattern.name} needs {', '.join(pattern.lists)} in one folder. "
            "Upload one site at a time, with its lists."
        )
    root = lists[0][: lists[0].rfind("/") + 1]
    beside = {path[len(root) :].partition("/")[0] for path in files if path.startswith(root)}
    listing = Listing(pattern.name)
    for name in lists:
        split = pattern.lists[posixpath.basename(name).lower()]
        markers = [one for one, own in pattern.folders.items() if (own == "train") == (split == "train")]
        folder = next((one for one in sorted(beside) if one.lower() in markers), markers[0])
        for listed, number in _lines(files, name):
            path = normal_path(f"{root}{folder}/{listed}")
            if path not in files:
                listing.rejected.append(Rejected(path, f"in {name}, but not in the upload"))
            elif match := pattern.match(path):
                marker = folder.lower()
                listing.rows.append(_row(path, listed_person(number, marker), match["camera"], split))
            else:
                listing.rejected.append(_misfit(pattern, path))
    named = {row.path for row in listing.rows} | {one.path for one in listing.rejected}
    if unlisted := sum(is_image(path) and path not in named for path in files):
        listing.warnings.append(f"{unlisted} images are in no list and were passed over.")
    return listing


def _lines(files: Files, name: str) -> Iterator[tuple[str, str]]:
    try:
        text = files[name].read(MAX_LIST_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except DataError as error:
        raise DataError(f"{name}: {error}.") from None
    for number, line in enumerate(re.finditer(r"([^\r\n]*)(\r\n?|\n|$)", text), 1):
        cells = line[1].strip().rsplit(None, 1)
        if len(cells) == 1 or number > MAX_ENTRIES:
            raise DataError(
                f"{name}: line {number} must be a path and an id, in {MAX_ENTRIES:,} lines at most."
            )
        if cells:
            yield cells[0], cells[1]
