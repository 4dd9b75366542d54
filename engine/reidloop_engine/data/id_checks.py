"""Ids that do not mean what they seem to: -1 for nobody, and 7.0 for 7."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from reidloop_engine.data.listing import Listing, Row, clean_id
from reidloop_engine.errors import DataError

WITH_POINT = r"(-?\d+)[.,]00?"
OFTEN_UNKNOWN = r"-1(\.0+)?|unknown|unlabell?ed|none|null|nan|n/a|#n/a|\?+|-"


def forget_unknown(listing: Listing, unknown_id: str, *, keep_rows: bool) -> None:
    """Such an image may show anyone, so a site can use it only as part of a track."""
    marked = {clean_id(unknown_id), f"{clean_id(unknown_id)}.0"}
    rows, count = [], 0
    for row in listing.rows:
        if clean_id(row.person_id) not in marked:
            rows.append(row)
            continue
        count += 1
        if keep_rows:
            rows.append(row._replace(person_id="", split=None))
        elif (nameless := row._replace(person_id="")).is_unnamed_track:
            rows.append(nameless)
    left_out = len(listing.rows) - len(rows)
    outcome = f"{left_out} were left out" if left_out else "they have no person id"
    listing.warnings.append(
        f"{count} images have the id {unknown_id!r}, which stands for unknown: {outcome}."
    )
    listing.rows = rows


def check_ids(rows: list[Row], earlier: Collection[str] = ()) -> list[str]:
    """Gives warnings, or raises DataError where one id has two spellings. `earlier` is the site's people."""
    people = Counter(row.person_id for row in rows)
    tracks = {row.track.track_id for row in rows if row.track and not row.person_id}
    for kind, ids in (("person", people.keys()), ("camera", {row.camera for row in rows}), ("track", tracks)):
        for text in sorted(ids):
            if (number := re.fullmatch(WITH_POINT, text)) and number[1] in ids:
                raise DataError(
                    f"The {kind} ids {number[1]!r} and {text!r} seem to be one number in two spellings, "
                    "as spreadsheets and pandas write it. Write each id in one way."
                )
    return [*_warnings(people), *_respelt(people, earlier)]


def _respelt(people: Collection[str], earlier: Collection[str]) -> Iterator[str]:
    def number(text: str) -> str:
        return match[1] if (match := re.fullmatch(WITH_POINT, text)) else text

    known = {number(text): text for text in earlier}
    if new := sorted(text for text in people if text not in earlier and number(text) in known):
        yield (
            f"{len(new)} ids were read as new people, but the site knows them in another spelling, "
            f"such as {new[0]!r} and {known[number(new[0])]!r}."
        )


def _warnings(people: Counter[str]) -> Iterator[str]:
    for text in sorted(people):
        if re.fullmatch(OFTEN_UNKNOWN, text, re.IGNORECASE):
            yield (
                f"The id {text!r} often means unknown, but its {people[text]} images were read as a person. "
                f"If it does, set unknown_id to it (--unknown-id={text})."
            )
    spellings: dict[str, str] = {}
    if twins := [text for text in sorted(people) if spellings.setdefault(text.casefold(), text) != text]:
        yield (
            f"{len(twins)} ids differ from another only in letter case, such as "
            f"{spellings[twins[0].casefold()]!r} and {twins[0]!r}. They were read as two people."
        )
    if rounded := sorted(text for text in people if re.fullmatch(r"\d[.,]\d+E\+\d+", text)):
        yield (
            f"Ids such as {rounded[0]!r} seem to be long numbers that a spreadsheet rounded, which makes "
            "several people one. Save the column as text."
        )
