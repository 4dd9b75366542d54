"""Reading a recording's camera and start from its path.

One rule serves every recorder: the times in a path are set aside, and the camera is the first of the
remaining pieces that tells the files apart. Where that could mean two things, it asks for a pattern.
"""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from itertools import combinations, takewhile
from typing import Literal, NamedTuple, TypeVar

from dateutil import parser

from reidloop_engine.data.folders import WILDCARD, PatternError, syntax_fault
from reidloop_engine.data.listing import is_video, with_offset
from reidloop_engine.errors import DataError

T = TypeVar("T")
FLAGS = re.IGNORECASE | re.ASCII
BLANK = "\0"  # stands for each character of a time


def _each(template: str, marks: str) -> str:
    """The template with each of the marks in place of ~, since a date or a clock keeps to one."""
    return "|".join(template.replace("~", re.escape(mark)) for mark in marks)


# Where a time lies in a path. `dateutil` says what it means.

YEAR, SIXTY = r"(?:19|20)\d\d", r"[0-5]\d"
MONTH_DAY, HOUR = r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])", r"(?:[01]\d|2[0-3])"
MONTH = "(?:" + "|".join(name for names in parser.parserinfo.MONTHS for name in names[::-1]) + ")"
GAP, DAY = "[-_., ]{0,3}", r"\d\d?(?:st|nd|rd|th)?"
CLOCK_MARKS = ":.-_ '\uff1a\ua789"  # the last two look like a colon, which Windows forbids in a name
FULL_CLOCK = (
    rf"(?:{_each(rf'(?:{HOUR}|[0-9])~{SIXTY}~{SIXTY}', CLOCK_MARKS)}"
    rf"|{HOUR}[h时時시] ?{SIXTY}(?:min|[m分분]) ?{SIXTY}(?:s\d{{3}}ms|[s秒초])?"
    rf"|{HOUR}{SIXTY}{SIXTY}(?:\d{{3}}){{0,2}})(?:[.,]\d{{3}})?"
)
SHORT_CLOCK = (  # unless it is a channel's number, with the full clock after it
    rf"(?!\d{{1,4}}[-_ ]{FULL_CLOCK}(?!\d))(?:(?:{HOUR}|\d)[-_:.h]{SIXTY}m?|{HOUR}{SIXTY})"
)
OFFSET = r"(?:0\d|1[0-4])[-:_.]?(?:00|30|45)"
CLOCK = (
    rf"(?P<clock>(?P<full>{FULL_CLOCK})|{SHORT_CLOCK})(?:[ _\u202f]?(?P<half>[ap]m)(?![a-z]))?"
    rf"(?P<zone>z(?![a-z])|[ _.-]?\(?(?:utc|gmt)(?:[+-](?:{OFFSET}|1[0-4]|0?\d))?(?![a-z])"
    rf"|[ _]?\+(?:{OFFSET}|0\d)|-(?:0[1-9]|1[0-2]):?[03]0(?!:))?"
)
BEFORE_CLOCK = rf"(?:{GAP}|t|[ _-]at[ _-])"
YEAR_FIRST, YEAR_LAST, ANY_ORDER, UNIX = ("ymd",), ("dmy", "mdy"), ("ymd", "dmy", "mdy"), ("unix",)
DATES = {  # the surest first, each with the orders that its numbers may have
    rf"{YEAR}{MONTH_DAY}|{YEAR}_{MONTH_DAY}(?=_\d{{6}})|{_each(YEAR + '~[01]?[0-9]~[0-3]?[0-9]', '-_. ')}"
    rf"|(?<![^/]){YEAR}(?:[-_/][01]?\d/[0-3]?\d|[01]\d/[0-3]\d)"
    rf"|{YEAR}[y年년] ?\d\d?[m月월] ?\d\d?[d日일]": YEAR_FIRST,
    rf"{DAY}{GAP}{MONTH}{GAP}{YEAR}|(?<![a-z]){MONTH}{GAP}{DAY}[-_., ]{{1,2}}{YEAR}"
    rf"|{YEAR}[-_. /]?{MONTH}[-_. /]?\d\d?": YEAR_FIRST,
    rf"{_each('[0-3]?[0-9]~[0-3]?[0-9]~' + YEAR, '-_. ')}|\d{{4}}{YEAR}(?={GAP}{FULL_CLOCK})": YEAR_LAST,
    rf"\d\d[-_. ]?{MONTH}[-_. ]?\d\d(?=[-_., t]{{1,3}}{FULL_CLOCK})": ("dmy",),
    r"1[4-9]\d{8}(?:\d{3}|\.\d{1,6})?": UNIX,
    rf"(?:{_each('[0-9]?[0-9]~[0-3]?[0-9]~[0-9]{2}', '-_.')}|\d{{6}})"
    rf"(?=[-_., t]{{1,3}}{FULL_CLOCK})": ANY_ORDER,
}
SHORT_YEARS = range(2012, 2040)  # those that two digits are believed to mean
END = rf"(?:[-_~ ]{{1,3}}(?:to[-_ ])?(?:{FULL_CLOCK}|\d\d[-:.h]{SIXTY})(?![-.:]?\d))?"
PERIOD = rf"(?<![^/])(?:{YEAR}(?:[-_. /]?(?:[01]?\d|{MONTH}))?|{MONTH}(?:{GAP}{YEAR})?)(?=/)"  # a folder

# Words that tell what a piece of a path is.

CAMERA_WORD = r"(?<![a-z])(?:cam(?:era)?|ch(?:n|annel)?|view|ipc)"
NUMBERED_CAMERA = rf"{CAMERA_WORD}[ _-]?\d+|^[cd]\d{{1,3}}$"
COMMON_NAME = (  # as devices and programs name files and folders, whatever the camera
    r"(?:my[ _-]?)?(?:export|backup|footage|record(?:ing)?|video|clip|movie|capture|segment|chunk|file)s?"
    r"|out(?:put)?|seg|rec|rec[ms]\w\w|vid|vdo|img|mov|mvi|pxl|dsc[fn]?|dji|gopr|g[hxp]|win|[dnx]vr|dav|dcim"
    r"|\d{3}(?:apple|gopro|media|andro)|(?:whatsapp|screen)[ _](?:video|recording)|vlc-record|tp"
    r"|(?:motion|(?:md)?alarm|event|schedule|continuous)s?"
    r"|(?:hi|high|low)[ _-]quality|(?:main|sub)[ _-]?stream"
)
ABOUT_STREAM = r"[dnx]vr|hcvr|main|sub|extra\d?"
ABOUT_FILE = (  # after a time: why it was recorded, or a serial number
    rf"(?:{ABOUT_STREAM}|high|low)(?![-_ ][a-z]{{3}})"  # main_gate is a camera
    r"|motion|detection|tim(?:er|ing)|alarm|event|manual|normal|continuous|person|vehicle|copy|to"
    r"|[hs]d|[ap]m|[ecmp][sd]t|[ce]es?t|wet|[bij]st|wa\d+|\d{5,}"
    r"|(?!c\d{3}\b)(?=[a-f]*\d)(?=\d*[a-f])[a-f\d]{4,}"
)
WEEKDAY = "(?:" + "|".join(name for names in parser.parserinfo.WEEKDAYS for name in names[::-1]) + ")"
VAGUE_TIME = (
    r"(?<![a-z])(?:(?:part|clip|day|week|rec|recording|take|seg|segment|chunk|session)[ _-]?\d+"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|morning|afternoon|evening|night)(?![a-z])"
    rf"|(?<![\da-z.])(?:{FULL_CLOCK}|\d\d?[:.h]{SIXTY}|{HOUR}[-_][0-5][05]){END}(?!\.?\d)"
)
EDGES = " _-.,~"


class Stamp(NamedTuple):
    """A date in a path, with the time of day if that is there."""

    span: tuple[int, int]
    days: dict[str, date]  # by the order of its numbers
    clock: time | None = None
    number: int | None = None  # the clock's digits, where they might only number the file
    clock_span: tuple[int, int] = (0, 0)  # where the clock lies apart from the date


def _stamps(path: str) -> list[Stamp]:
    """The likeliest start comes first: the deepest in the path, and there the fullest."""
    ranked: list[tuple[tuple[int, ...], Stamp]] = []
    for place, (spelling, orders) in enumerate(DATES.items()):
        if orders == ANY_ORDER and ranked:
            break
        ending = "" if orders == UNIX else rf"(?:{BEFORE_CLOCK}{CLOCK}{END})?"
        for match in re.finditer(rf"(?<!\d)(?P<date>{spelling}){ending}(?!\d(?!\dh?/))", path, FLAGS):
            if stamp := _stamp(match, orders):
                fullness = 2 if orders == UNIX or match["full"] else bool(stamp.clock)
                ranked.append(((-path.count("/", 0, match.end()), -fullness, place, match.start()), stamp))
    stamps: list[Stamp] = []
    for _, stamp in sorted(ranked, key=lambda pair: pair[0]):
        is_serial = stamps and "unix" in stamp.days and stamp.span < stamps[0].span
        if not is_serial and all(
            stamp.span[1] <= one.span[0] or one.span[1] <= stamp.span[0] for one in stamps
        ):
            stamps.append(stamp)
    return stamps


def _stamp(match: re.Match[str], orders: Sequence[str]) -> Stamp | None:
    text = match["date"]
    if orders == UNIX:
        moment = datetime.fromtimestamp(float(f"{text[:10]}.{text[10:].lstrip('.')}"), UTC)
        return Stamp(match.span(), {"unix": moment.date()}, moment.timetz())
    if orders == ANY_ORDER and match["full"]:
        since, until = (int(re.sub(r"\D", "", part)[:6]) for part in (text, match["full"]))
        if re.fullmatch(FULL_CLOCK, text) and 0 <= until - since <= 10_000:
            return None  # it is two times of day, at most an hour apart
    days = {order: day for order in orders if (day := _day(text, order))}
    return Stamp(match.span(), days, *_clock(match)) if days else None


def _day(text: str, order: str) -> date | None:
    with suppress(ValueError):
        if re.search(MONTH, text, FLAGS):
            day: date = parser.parse(" ".join(re.findall(rf"\d+|{MONTH}", text, FLAGS))).date()
            return day if order != "dmy" or day.year in SHORT_YEARS else None
        numbers = re.findall(r"\d+", text, FLAGS)
        if len(numbers) < 3:
            parted = "".join(r"(\d{4}|\d\d)" if part == "y" else r"(\d\d)" for part in order)
            numbers = [*next(iter(re.findall(f"^{parted}$", "".join(numbers))), ())]
        day = parser.parse("/".join(numbers), yearfirst=order[0] == "y", dayfirst=order[0] == "d").date()
        parts = {"y": day.year % 100, "m": day.month, "d": day.day}
        is_as_written = [parts[part] for part in order] == [int(number) % 100 for number in numbers]
        if is_as_written and (len(numbers[order.index("y")]) == 4 or day.year in SHORT_YEARS):
            return day
    return None


def _clock(match: re.Match[str]) -> tuple[time | None, int | None]:
    if not (text := match["clock"]):
        return None, None
    hour, minute, second, *fraction = [*re.findall(r"\d\d?", text), "0"]
    try:
        clock = parser.parse(f"{hour}:{minute}:{second}.{''.join(fraction)}0 {match['half'] or ''}").time()
    except ValueError:  # such as 14.30am
        return None, None
    if match["zone"] and (match["full"] or not match["zone"].startswith("-")):  # 0900-1000 is a span
        offset = re.search(r"([+-])(\d\d?)\D?(\d\d)?$", match["zone"])
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)) if offset else timedelta()
        clock = clock.replace(tzinfo=timezone(-shift if offset and offset[1] == "-" else shift))
    return clock, int(text) if text.isdigit() else None


def _with_clock_apart(path: str, stamp: Stamp) -> Stamp:
    """For a date with the time of day further on, or just before it."""
    by_hour = rf"[-_ t/]?({HOUR})h?/(?:.*?/)??(?P<rest>({SIXTY})(?:[-_.m/]({SIXTY})s?)?)"
    if parts := re.compile(by_hour, FLAGS).fullmatch(path, stamp.span[1]):
        clock = time(int(parts[1]), int(parts[3]), int(parts[4] or 0))
        return stamp._replace(clock=clock, clock_span=parts.span("rest"))
    apart = re.compile(rf"(?<![\da-su-z])(?<!\d\.){CLOCK}{END}(?!\.?\d)", FLAGS)
    for match in sorted(apart.finditer(path, stamp.span[1]), key=lambda one: not one["full"]):
        before = posixpath.basename(path[: match.start()]).strip(EDGES)
        is_count = re.fullmatch(COMMON_NAME, before, FLAGS) or re.search("/|[a-z]{3}", path[match.end() :])
        if match["full"] or not (_ends_in_camera(before) or (is_count and match["clock"].isdigit())):
            return Stamp(stamp.span, stamp.days, *_clock(match), match.span())
    first = re.search(rf"(?<![\da-z]){CLOCK}(?=[-_., ]{{1,3}}$)", path[: stamp.span[0]], FLAGS)
    if first and first["full"] and not _ends_in_camera(path[: first.start()]):
        return Stamp(stamp.span, stamp.days, *_clock(first), first.span())
    return stamp


def _ends_in_camera(text: str) -> bool:
    """Whether a number that follows is a camera's."""
    return bool(re.search(rf"{CAMERA_WORD}[ _-]?$", text, FLAGS))


# A pattern, such as `{camera}_{start}.mp4`, for paths that the rule cannot read.

DIRECTIVES = {
    "Y": r"\d{4}",
    "f": r"\d{1,6}",
    "j": r"\d{3}",
    "z": r"(?:z|[+-]\d\d:?\d\d)",
    "p": "[ap]m",
    **dict.fromkeys("bB", MONTH),
    **dict.fromkeys("ymdHIMS", r"\d\d?"),
}
ANY_DATE = f"(?:{'|'.join(DATES)})(?:{BEFORE_CLOCK}{CLOCK})?"
ANY_TIME = re.sub(r"\?P<\w+>", "?:", rf"(?<!\d)(?:{ANY_DATE}(?:[-_~ ]{{1,3}}{ANY_DATE})?|{CLOCK}){END}(?!\d)")


def is_for_recordings(pattern: str) -> bool:
    """Whether it could not be meant for images."""
    return "{start" in pattern or is_video(pattern.strip()) or pattern.count("{camera}") > 1


class RecordingPattern:
    """It describes the end of a path. A field that it has several times is their parts, joined."""

    def __init__(self, text: str) -> None:
        self.text = text = unicodedata.normalize("NFC", text)
        self._fields = re.findall(r"\{([^{}]*)\}", text)
        self._formats = [one[6:] for one in self._fields if one.startswith("start:")]
        if cause := syntax_fault(text) or self._fault():
            raise PatternError(text, cause)
        plain = re.sub(r"[/\\]+", "/", text.strip().removeprefix("./")).lstrip("/")
        if is_video(plain) or plain.endswith(".*"):
            plain = plain.rpartition(".")[0]
        self._expression = re.compile(self._compiled(plain + "*" * plain.endswith("/")), re.IGNORECASE)

    def _fault(self) -> str | None:
        if unknown := [one for one in self._fields if one != "camera" and one.partition(":")[0] != "start"]:
            return f"has the field {{{unknown[0]}}}, which a video's path cannot give"
        if "start" in self._fields and self._formats:
            return "has {start} both with and without a format"
        letters = re.findall("%(.?)", " ".join(self._formats))
        if len(set(letters)) < len(letters) or not set(letters) <= set(DIRECTIVES):
            return f"has a format that repeats a part, or has one other than %{', %'.join(DIRECTIVES)}"
        if self._formats and not all(set(letters) & set(kind) for kind in ("Yy", "mbBj", "dj", "HI")):
            return "has a format that lacks the year, the month, the day or the hour"
        return None

    @staticmethod
    def _compiled(plain: str) -> str:
        """Each wildcard ends at the first place where what follows it fits, and for good."""
        steps = [""]
        for part in re.split(WILDCARD, plain):
            if part in ("*", "{camera}"):
                steps.append("[^/]*?" if part == "*" else "([^/]+?)")
            elif part.startswith("{start:"):
                spelt = re.sub("%(.)", lambda one: DIRECTIVES[one[1]], re.escape(part[7:-1]))
                steps[-1] += f"({spelt})"
            else:
                steps[-1] += f"({ANY_TIME})" if part == "{start}" else re.escape(part)
        steps[-1] += r"\Z"
        return "(?:.*/)?" + "".join(f"(?>{step})" for step in steps)

    def fits(self, stem: str) -> bool:
        return bool(self._expression.fullmatch(stem))

    def spans(self, stem: str, name: str) -> list[tuple[int, int]]:
        match = self._expression.fullmatch(stem)
        places = [at for at, one in enumerate(self._fields, 1) if one.partition(":")[0] == name]
        return [match.span(at) for at in places] if match else []

    def formatted_start(self, stem: str) -> datetime | None:
        if not self._formats:
            return None
        text = " ".join(stem[start:end] for start, end in self.spans(stem, "start"))
        try:
            return datetime.strptime(text, " ".join(self._formats))  # noqa: DTZ007 (`with_offset` follows)
        except ValueError:
            raise PatternError(self.text, f"reads {text!r} in {stem}, which is no time") from None


# A path, as its start and the pieces that remain.


class Piece(NamedTuple):
    text: str
    level: int  # of the path
    kind: Literal["folder", "name", "head", "tail"]  # a name with a time has a head before it, and a tail

    @property
    def strength(self) -> int:
        """How surely it names a camera, whatever the other files are named."""
        if re.search(NUMBERED_CAMERA, self.text, FLAGS):
            return NUMBERED
        if self.kind == "head" and not self.text.isdigit():
            return HEAD
        return int(self.kind in ("name", "head") or any(map(str.isalpha, self.text)))


HEAD, NUMBERED = 2, 3


def _strongest(pieces: Sequence[Piece]) -> Piece:
    return max(reversed(pieces), key=lambda piece: piece.strength)


@dataclass(eq=False)
class Reading:
    stem: str  # the path, without its ending
    stamp: Stamp | None = None
    start: datetime | None = None
    blanked: str = ""  # the stem, without its times
    pieces: list[Piece] = field(default_factory=list)
    may_be_counted: bool = False  # the number that ends its name may be a camera's, or a part's
    camera: str = ""
    camera_level: int = 0

    @property
    def strongest(self) -> Piece:
        return _strongest(self.pieces)

    def name(self, root: int) -> str:
        """Among the camera's recordings. `root` is how many folders hold all of the upload's."""
        levels = self.stem.split("/")
        time_level = self.stem.count("/", 0, self.stamp.span[0]) if self.stamp else root
        own = levels[min(root, time_level, self.camera_level) :]
        return "/".join(own[1:] if own[0] == self.camera else own)

    def blank(self, start: int, end: int) -> None:
        text = self.blanked
        self.blanked = text[:start] + re.sub("[^/]", BLANK, text[start:end]) + text[end:]


def read_paths(
    stems: Sequence[str],
    warnings: list[str],
    *,
    pattern: RecordingPattern | None = None,
    zone: str | None = None,
    camera: str | None = None,
    may_count: bool = True,
) -> list[Reading]:
    """Starts stay naive unless they or `zone` give a zone. With `may_count`, numbers may count parts."""
    readings = [Reading(stem, blanked=stem) for stem in stems]
    _read_starts(readings, pattern)
    if camera:
        for one in readings:
            one.camera, one.camera_level = camera, one.stem.count("/")
    elif pattern and pattern.spans(stems[0], "camera"):
        for one in readings:
            spans = pattern.spans(one.stem, "camera")
            one.camera = "_".join(one.stem[start:end] for start, end in spans)
            one.camera_level = one.stem.count("/", 0, spans[0][0])
    else:
        _read_cameras(readings, warnings, may_count)
    _doubt_shared_starts(readings, warnings)
    for one in readings:
        if one.start and zone:
            one.start = with_offset(one.start, zone, one.stem)
    return readings


def _read_starts(readings: Sequence[Reading], pattern: RecordingPattern | None) -> None:
    for one in readings:
        stamps, marked = _stamps(one.stem), pattern.spans(one.stem, "start") if pattern else []
        for span in [*marked, *(stamp.span for stamp in stamps)]:
            one.blank(*span)
        if pattern and (start := pattern.formatted_start(one.stem)):
            one.start, one.stamp = start, Stamp(marked[0], {})
        elif stamps:
            named = (stamp for start, _ in marked for stamp in stamps if stamp.span[0] == start)
            stamp = next(named, stamps[0])
            one.stamp = stamp if stamp.clock else _with_clock_apart(one.stem, stamp)
    dated = [(one, one.stamp) for one in readings if one.stamp and one.stamp.clock]
    counts = [stamp.number for _, stamp in dated if stamp.number is not None]
    if max(counts, default=0) < 100 and any(count % 5 for count in counts):  # 0001, 0002 and so on
        dated = [(one, stamp) for one, stamp in dated if stamp.number is None]
    # One recorder keeps to one order, so a 25th in any name settles the others.
    unclear = [stamp.days for _, stamp in dated if stamp.days.keys() & set(YEAR_LAST)]
    orders = [order for order in ANY_ORDER if all(order in days for days in unclear)]
    for one, stamp in dated:
        assert stamp.clock
        days = sorted(
            {stamp.days[order] for order in orders if order in stamp.days} or {*stamp.days.values()}
        )
        if len(days) > 1:
            raise _which_day(one.stem, stamp, days)
        one.start = datetime.combine(days[0], stamp.clock)
        one.blank(*stamp.clock_span)


def _which_day(stem: str, stamp: Stamp, days: Sequence[date]) -> DataError:
    first, second = (f"{day.day} {day:%B %Y}" for day in days[:2])
    return DataError(
        f"The date in {stem} may be {first} or {second}. Say which with a pattern that spells the time, "
        f"such as {_spelt(stem, stamp, days[0])} for the first."
    )


def _spelt(stem: str, stamp: Stamp, day: date) -> str:
    """A pattern that reads this path's start as on that day."""
    order = next(order for order, one in stamp.days.items() if one == day)
    spans = sorted(filter(any, (stamp.span, stamp.clock_span)))
    letters = iter(f"{order}HMS" if spans[0] == stamp.span else f"HMS{order}")

    def directive(number: re.Match[str]) -> str:
        letter = next(letters, "")
        return "%Y" if letter == "y" and len(number[0]) == 4 else f"%{letter}" if letter else ""

    text, end = "", 0
    for start, stop in spans:
        written = re.match(r"(?:\D*(?:20\d\d|\d\d?)){1,6}(?:\W?[ap]m)?", stem[start:stop], FLAGS)
        spelt = re.sub(rf"{day.year}|\d\d?", directive, written[0] if written else "")
        if re.search("[ap]m$", spelt, FLAGS):
            spelt = spelt[:-2].replace("%H", "%I") + "%p"
        text += re.sub("[^/]+", "*", stem[end:start]) + f"{{start:{spelt}}}"
        end = start + len(written[0] if written else "")
    text += re.sub("[^/]+", "*", stem[end:])
    return re.sub(r"^(\*/)+", "", text)


def _doubt_shared_starts(readings: Sequence[Reading], warnings: list[str]) -> None:
    """Numbered parts of one export all bear its start, which is true of the first alone."""
    timed = sorted((one for one in readings if one.start), key=lambda one: (len(one.stem), one.stem))
    shared = [
        own for own in _grouped(timed, lambda one: (one.camera, one.start)) if own[0].stem != own[-1].stem
    ]
    for first, *others in shared:
        for one in others:
            if one.stem != first.stem and len({re.sub(r"[\d_-]", "", own.stem) for own in (first, one)}) == 1:
                one.start = None
    if shared:
        warnings.append(
            f"{shared[0][0].stem} and {shared[0][-1].stem} name one camera and one start. If they are two "
            "cameras, mark those with {camera} in a pattern. If they are parts, name each by its own start."
        )


def _grouped(members: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return list(groups.values())


# Which of the pieces is the camera.


def _read_cameras(readings: Sequence[Reading], warnings: list[str], may_count: bool) -> None:
    _blank_hours(readings)
    _blank_periods(readings)
    plain_names = [BLANK not in posixpath.basename(one.blanked) for one in readings]
    for one in readings:
        _blank_vague_times(one)
    if may_count:
        _blank_counts(readings)
    for one, is_plain in zip(readings, plain_names, strict=True):
        pieces = [*_pieces(one.blanked, is_plain)]
        own = [piece for piece in pieces if not re.fullmatch(COMMON_NAME, piece.text, FLAGS)]
        one.pieces = own or pieces[-1:] or [Piece("", one.stem.count("/"), "tail")]
    chosen = dict(_choose(readings))
    _ask_about_namesakes(chosen)
    for one, piece in chosen.items():
        one.camera, one.camera_level = piece.text, piece.level
    if all(plain_names) and all(piece.kind == "name" for piece in chosen.values()):
        _keep_whole_names(readings, warnings)
    _ask_about_unread_dates(readings)


def _ask_about_unread_dates(readings: Sequence[Reading]) -> None:
    """A date with no year, or in another language, would make a camera of each file."""
    unread = re.compile(rf"(?<![a-z\d])\d\d\D?\d\d[-_., t]{{1,3}}{FULL_CLOCK}(?!\d)", FLAGS)
    dated = (one for one in readings if not one.start and unread.search(one.camera))
    for first, *others in _grouped(dated, lambda one: re.sub(r"\d", "", one.camera)):
        if others:
            raise DataError(
                f"{first.stem} and {others[0].stem} seem to hold dates that cannot be read. Mark the camera "
                "in a pattern, such as {camera}_*.mp4, or name them as gate_20260301_143000.mp4."
            )


def _keep_whole_names(readings: Sequence[Reading], warnings: list[str]) -> None:
    """Where each file is a camera, no part of its name was needed to tell recordings apart."""
    if len({one.camera for one in readings}) < len({one.stem for one in readings}):
        return
    for one in readings:
        one.camera = posixpath.basename(one.stem)
    folders = {posixpath.dirname(one.stem) for one in readings}
    is_sure = all(one.strongest.strength == NUMBERED or len(one.pieces) == 1 for one in readings)
    if len(readings) > 1 and len(folders) == 1 and not is_sure:
        warnings.append(
            f"Each video in {posixpath.basename(min(folders))!r} was read as a camera of its own. If they "
            "are one camera's recordings, give the pattern {camera}/*."
        )


def _blank_periods(readings: Sequence[Reading]) -> None:
    """A folder such as 2026-03 or March is a period, if every file below one is dated in it."""

    def is_in(text: str, day: date) -> bool:
        own = {str(day.year), str(day.month), f"{day.month:02}"}
        own |= {name.lower() for name in parser.parserinfo.MONTHS[day.month - 1]}
        return own >= set(re.findall(r"\d{1,4}|[a-z]+", text.lower()))

    periods = [
        (one, match, any(is_in(match[0], day) for day in one.stamp.days.values()))
        for one in readings
        if one.stamp
        for match in re.finditer(PERIOD, one.blanked, FLAGS)
    ]
    if all(agrees for _, _, agrees in periods):
        for one, match, _ in periods:
            one.blank(*match.span())


def _blank_hours(readings: Sequence[Reading]) -> None:
    """A folder such as 09, below a date, is an hour if every clock agrees, or if a name follows it."""
    folder = re.compile(rf"(?<=[/{BLANK}])[-_ t]?({HOUR})(?:h|[-_:.]?00)?(?=/)", FLAGS)
    dated = (one for one in readings if one.stamp)
    hours = [(one, match) for one in dated for match in folder.finditer(one.blanked, one.blanked.find(BLANK))]
    agree = all(one.start and one.start.hour == int(match[1]) for one, match in hours)
    for one, match in hours:
        after = re.findall(r"[a-z]{2,}", one.blanked[match.end() :], FLAGS)
        if agree or (not one.start and not all(re.fullmatch(COMMON_NAME, word, FLAGS) for word in after)):
            one.blank(*match.span())


def _blank_vague_times(one: Reading) -> None:
    """Such as `monday` or `part2`: anywhere in a name that has no date, or as the whole of a folder's."""
    name_start = one.blanked.rfind("/") + 1
    is_plain = BLANK not in one.blanked[name_start:]
    for match in re.finditer(VAGUE_TIME, one.blanked, FLAGS):
        before, after = one.blanked[: match.start()], one.blanked[match.end() :]
        is_folder = before[-1:] in ("", "/") and after.startswith("/")
        in_name = match.start() >= name_start and (is_plain or BLANK in before[name_start:])
        if is_folder or (in_name and not (_ends_in_camera(before) and match[0][0].isdigit())):
            one.blank(*match.span())


def _blank_counts(readings: Sequence[Reading]) -> None:
    """The long number that ends a name counts a camera's files, as in out000 or IMG_0412."""
    ending = re.compile(rf"(?<![^/{BLANK}])([^/{BLANK}]*?)(?<!\d)(\d{{3,}})$")
    found = ((one, match) for one in readings if (match := ending.search(one.blanked)))
    for series in _grouped(found, lambda pair: pair[1][1]):
        word, numbers = series[0][1][1].strip(EDGES), {match[2] for _, match in series}
        camera = re.search(f"(?:{NUMBERED_CAMERA})$", series[0][1][0], FLAGS)
        if camera or re.search(r"\d\.$", series[0][1][1]):  # the second is an IP address
            continue
        is_count = (
            re.fullmatch(COMMON_NAME, word, FLAGS)
            or re.search(NUMBERED_CAMERA, word, FLAGS)
            or min(map(int, numbers)) == 0
            or all(re.fullmatch(rf"{HOUR}[0-5][05]|\d{{5,}}" if word else r"\d{4,}", one) for one in numbers)
        )
        for one, match in series:
            if is_count:
                one.blank(*match.span(2))
            one.may_be_counted = not is_count and len(numbers) > 1 and min(numbers).startswith("0")


def _pieces(blanked: str, is_plain: bool) -> Iterator[Piece]:
    levels = blanked.split("/")
    for level, segment in enumerate(levels):
        for place, text in enumerate(re.split(f"[(@#+]?{BLANK}+[)@#+]?", segment)):
            piece = Piece(text, level, "folder" if level < len(levels) - 1 else "name")
            if piece.kind == "name" and not is_plain:
                piece = piece._replace(kind="tail" if place else "head")
            if place and piece.kind != "name":
                text = _without(ABOUT_FILE, re.sub(r"\[[^\]]*\]|\(\d+\)", "", text))
            elif piece.kind == "head":
                text = _without(f"(?:{WEEKDAY}|from)(?=[{re.escape(EDGES)}]*$)", text)
                text = _without(ABOUT_STREAM, text) if re.search(NUMBERED_CAMERA, text, FLAGS) else text
            if text := text.strip(EDGES if BLANK in segment else " ").strip("[]" * (BLANK in segment)):
                yield Piece(text, level, piece.kind)


def _without(words: str, text: str) -> str:
    return re.sub(rf"(?:^|[{re.escape(EDGES)}]+)(?:{words})(?![^\W_])", "", text, flags=re.IGNORECASE)


def _choose(readings: Sequence[Reading]) -> Iterator[tuple[Reading, Piece]]:
    """The first piece that tells them apart, unless a later one must, or a surer one comes before it."""
    columns = zip(*(one.pieces for one in readings), strict=False)
    common = len([*takewhile(lambda column: len({piece.text for piece in column}) == 1, columns)])
    own = {one: one.pieces[common] for one in readings if len(one.pieces) > common}
    if not own or _is_named_earlier(readings, own, common):
        yield from ((one, _strongest(one.pieces[:common])) for one in readings)
        return
    yield from ((one, one.strongest) for one in readings if one not in own)
    groups = _grouped(own, lambda one: own[one].text)
    are_numbers = all(piece.text.isdigit() and piece.kind in ("head", "tail") for piece in own.values())
    are_serial = are_numbers and len(groups) == len({one.start for one in own}) == len(own)
    doubtful = [one for one, *_ in groups if are_serial or (one.may_be_counted and own[one].kind != "folder")]
    if len(doubtful) > 1:
        raise _one_or_two(doubtful[0], doubtful[1], [own[doubtful[0]]])
    for group in groups:
        named = {one.strongest.text for one in group if one.strongest.strength >= HEAD}
        folders = {_folder_below(one, common) for one in group} - {""}
        if len(named) > 1 or len(folders) > 1 or _are_at_once(group):
            yield from _choose(group)
        else:
            yield from ((one, own[one]) for one in group)


def _folder_below(one: Reading, place: int) -> str:
    """The named folder that holds a dated file, as gate does in north/gate/20260301_143000.mp4."""
    below = (piece.text for piece in one.pieces[place + 1 :] if piece.kind == "folder" and piece.strength)
    return next(below, "") if one.start else ""


def _is_named_earlier(readings: Sequence[Reading], own: dict[Reading, Piece], common: int) -> bool:
    """Whether a piece that they all share is the camera, as ch1 is in ch1/a.mp4 and ch1/b.mp4."""
    strength = max((piece.strength for piece in readings[0].pieces[:common]), default=0)
    if strength < HEAD or any(piece.strength >= HEAD for one in own for piece in one.pieces[common:]):
        return False
    are_words = not all(piece.text.isdigit() for piece in own.values())
    if strength == NUMBERED or not (are_words or _are_at_once(readings)):
        return True
    if are_words and _are_at_once(readings):
        return False
    first = next(iter(own))
    if other := next((one for one in own if own[one].text != own[first].text), None):
        raise _one_or_two(first, other, [own[first]])
    return True


def _are_at_once(readings: Sequence[Reading]) -> bool:
    """Whether two that are named differently start together, which one camera's recordings do not."""
    groups = _grouped((one for one in readings if one.start), lambda one: one.start)
    return any(len({tuple(piece.text for piece in one.pieces) for one in group}) > 1 for group in groups)


def _ask_about_namesakes(chosen: dict[Reading, Piece]) -> None:
    """In a/ch1 and b/ch1, the folders may be two recorders, or two exports of one."""

    def above(one: Reading) -> list[Piece]:
        return one.pieces[: one.pieces.index(chosen[one])]

    for namesakes in _grouped(chosen, lambda one: chosen[one].text):
        places = _grouped(filter(above, namesakes), lambda one: tuple(piece.text for piece in above(one)))
        for (first, *_), (second, *_) in combinations(places, 2):
            pairs = zip(above(first), above(second), strict=False)
            if outer := [mine for mine, other in pairs if mine.text != other.text]:
                raise _one_or_two(first, second, [outer[0], chosen[first]])


def _one_or_two(first: Reading, second: Reading, pieces: Sequence[Piece]) -> DataError:
    def pattern(marked: Sequence[Piece]) -> str:
        levels = first.blanked.split("/")
        for piece in marked:
            levels[piece.level] = "{camera}".join(levels[piece.level].rsplit(piece.text, 1))
        spelt = [re.sub(f"{BLANK}+", "{start}", one) if "{camera}" in one else "*" for one in levels]
        return re.sub(r"\}$", "}.*", "/".join(spelt[marked[0].level :]))

    if_one = pattern(pieces[1:]) if pieces[1:] else "{camera}/*, with a folder named after the camera"
    if first.may_be_counted and (counted := re.fullmatch(r".*[^\W\d_](.?0)\d+", pieces[-1].text)):
        if_one = f"{{camera}}{counted[1]}*"
    return DataError(
        f"{first.stem} and {second.stem} may be from two cameras or from one. If two, give the pattern "
        f"{pattern(pieces)}. If one, give {if_one}."
    )
