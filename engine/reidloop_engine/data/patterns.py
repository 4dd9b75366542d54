"""The published data sets' namings, as one table."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from reidloop_engine.data.image_set import Split

Reader = Callable[[re.Match[str], str], str]  # from the name's match and its marker folder
PRID_SHARED_PEOPLE = 200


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
