"""Making each track whole, from what its rows say of it."""

from collections import Counter, defaultdict

from reidloop_engine.data.listing import Listing, Row
from reidloop_engine.data.tracks import Track

Name = tuple[str, str, str]  # a track's camera, id and recording
Span = tuple[int, int]
UNTRACKED = ("-1", "-1.0")  # what trackers write for a box that they have not yet given to a track


def settle_tracks(listing: Listing, *, share_ids: bool) -> None:
    """Gives a track's rows one Track, with its span. With `share_ids`, an id on one row names them all."""
    if not any(row.track for row in listing.rows):
        return
    _drop_untracked(listing, keep_rows=not share_ids)
    rows, groups = listing.rows, defaultdict(list)
    for index, row in enumerate(rows):
        if row.track:
            groups[row.track[:3]].append(index)
    spans = _spans({key: [rows[index] for index in indices] for key, indices in groups.items()})
    mixed = 0
    for (camera, track_id, recording), indices in groups.items():
        people = sorted({rows[index].person_id for index in indices} - {""})
        if len(people) > 1:  # the tracker slipped, or counts its tracks for each person
            mixed += 1
            numbers = {person: f".{number}" for number, person in enumerate(people, 1)}
            for index in indices:
                part = Track(camera, track_id + numbers.get(rows[index].person_id, ""), recording)
                rows[index] = rows[index]._replace(track=part)
            continue
        track = Track(camera, track_id, recording, *spans.get((camera, track_id, recording), (None, None)))
        named = [rows[index] for index in indices if rows[index].person_id]
        for index in indices:
            row = rows[index]._replace(track=track)
            if share_ids and named and row.is_unnamed_track:
                split = named[0].split if named[0].split != "query" else "gallery"
                row = row._replace(person_id=named[0].person_id, split=split)
            rows[index] = row
    if mixed:
        listing.warnings.append(f"{mixed} tracks have several person ids, and were split by person.")


def _drop_untracked(listing: Listing, *, keep_rows: bool) -> None:
    rows = []
    for row in listing.rows:
        if row.track is None or row.track.track_id not in UNTRACKED:
            rows.append(row)
        elif keep_rows or not row.is_unnamed_track:
            rows.append(row._replace(track=None, frame=None))
    if left_out := len(listing.rows) - len(rows):
        listing.warnings.append(f"{left_out} images have the track id -1, for none, and were left out.")
    listing.rows = rows


def _spans(tracks: dict[Name, list[Row]]) -> dict[Name, Span]:
    """As stated, or else from the crops' own frames, unless each track counts those from its own start."""
    stated: dict[Name, Span] = {}
    seen: dict[Name, Span] = {}
    starts: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for key, rows in tracks.items():
        ends = [end for row in rows if row.track for end in row.track[3:] if end is not None]
        if frames := ends + [row.frame for row in rows if row.frame is not None]:
            (stated if ends else seen)[key] = min(frames), max(frames)
            starts[key[0], key[2]][min(frames)] += 1
    counted_anew = {
        where for where, counts in starts.items() if 2 * max(counts.values()) > max(2, counts.total())
    }
    return stated | {key: span for key, span in seen.items() if (key[0], key[2]) not in counted_anew}
