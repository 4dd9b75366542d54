"""How replies look in a terminal."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from reidloop.cli.output import say, table
from reidloop.types import (
    Candidates,
    Domain,
    Example,
    Gallery,
    Gate,
    Item,
    Job,
    LabelReview,
    MadeBy,
    Privacy,
    RecordingExample,
    Rejected,
    Report,
    SearchResult,
    Stage,
)

SHOWN_REJECTIONS = 20
OF_A_RECORDING = (
    "recording",
    "frame",
    "first_frame",
    "last_frame",
    "second",
    "last_second",
    "box",
    "last_box",
)

COLOURS = {"low": "green", "high": "red"}  # any other risk is yellow


def show_report(report: Report) -> None:
    counts = [
        report["layout"],
        report["images"],
        report["people"],
        report["cameras"],
        *report["splits"].values(),
    ]
    tracks = {"tracks": report["tracks"]} if report["tracks"] else {}
    table(
        ["layout", "images", "people", "cameras", *report["splits"], *tracks], [[*counts, *tracks.values()]]
    )
    _show_examples(report["examples"])
    show_recordings(report["recordings"])
    _show_rejected(report["rejected"])
    for warning in report["warnings"]:
        say(f"Warning: {warning}", "yellow")
    for error in report["errors"]:
        say(f"Error: {error}", "red")


def _show_examples(examples: Sequence[Example]) -> None:
    for example in examples:
        person = f"person {example['person_id']}" if example["person_id"] else "no person"
        camera = f"camera {example['camera']}" if example["camera"] else "no camera"
        track = example["track_id"] and f"track {example['track_id']}"
        say(
            f"Read {example['path']} as: {', '.join(filter(None, [person, camera, track, example['split']]))}"
        )


def show_recordings(recordings: Sequence[RecordingExample]) -> None:
    for one in recordings:
        start = f"from {one['start'].replace('T', ' ')}" if one["start"] else "with no start time"
        say(f"Read {one['recording']} as: camera {one['camera']}, {start}")


def _show_rejected(files: Sequence[Rejected]) -> None:
    for rejected in files[:SHOWN_REJECTIONS]:
        say(f"Rejected {rejected['path']}: {rejected['reason']}", "yellow")
    if len(files) > SHOWN_REJECTIONS:
        say(f"{len(files) - SHOWN_REJECTIONS} more are rejected; --json lists them.", "yellow")


def show_domains(domains: Sequence[Domain]) -> None:
    def row(domain: Domain) -> list[object]:
        report = domain["report"]
        deadlines = [upload["retained_until"] for upload in domain["uploads"] if upload["retained_until"]]
        return [
            domain["name"],
            report and report["images"],
            report and report["people"],
            "yes" if domain["in_live_model"] else "no",
            domain["evaluation_images"],
            f"kept until {short_time(max(deadlines))}" if deadlines else "purged",
        ]

    table(["site", "images", "people", "in live model", "evaluation images", "raw upload"], map(row, domains))


def show_domain(domain: Domain) -> None:
    show_domains([domain])
    show_deadline(domain)
    if domain["report"]:
        show_report(domain["report"])


def show_deadline(domain: Domain) -> None:
    if expired := domain["expired_evaluation_set"]:
        say(
            f"Its evaluation set expired on {short_time(expired['expired_at'])}, which deleted "
            f"{expired['images']} photographs of the upload of {short_time(expired['uploaded_at'])}. "
            "The gate estimates what new versions lose here, until new footage gives a new set.",
            "yellow",
        )
    elif deadline := domain["evaluation_set_expires_at"]:
        say(f"Its evaluation set is kept until {short_time(deadline)}.")
    else:
        say(
            "Its evaluation set has no deadline."
            if domain["evaluation_images"]
            else "It has no evaluation set."
        )


def rough_duration(seconds: float) -> str:
    """In the largest unit that it fills twice, since an estimate has few digits."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"


def time_left(eta_seconds: float | None) -> str | None:
    return None if eta_seconds is None else f"about {rough_duration(eta_seconds)} left"


def show_jobs(jobs: Sequence[Job]) -> None:
    def row(job: Job) -> list[object]:
        of = job["domain"] or job["gallery"]
        return [job["id"], job["kind"], of, job["state"], _reached(job), time_left(job["eta_seconds"])]

    table(["job", "kind", "of", "state", "stage", "time"], map(row, jobs))


def _reached(job: Job) -> str | None:
    unfinished = (one for one in job["stage_totals"] if one["parts_done"] < one["parts"])
    return next((f"{one['name']} {one['progress']:.0%}" for one in unfinished), None)


def show_job(job: Job) -> None:
    def name(stage: Stage) -> str:
        return f"{stage['name']} {stage['details'].get('site', '')}".rstrip()

    def progress(stage: Stage) -> str | None:
        return None if stage["state"] == "skipped" else f"{stage['progress']:.0%}"

    rows = (
        [name(stage), stage["state"], stage["attempt"], progress(stage), stage["eta_seconds"]]
        for stage in job["stages"]
    )
    table(["stage", "state", "attempt", "progress", "seconds left"], rows)
    show_outcome(job)


def show_outcome(job: Job) -> None:
    result = job["result"] or {}
    if job["error"]:
        say(f"Job {job['id']} failed at {job['error']['stage']}. {job['error']['detail']}", "red")
        _show_rejected(result.get("rejected", []))
    elif job["state"] in ("queued", "running"):
        state = ", with ".join(filter(None, [job["state"], time_left(job["eta_seconds"])]))
        say(f"Job {job['id']} is {state}. Follow it with: reidloop jobs wait {job['id']}")
    elif job["state"] == "cancelled":
        say(f"Job {job['id']} is cancelled.")
    elif "scored" in result:
        version, sites = result["model_version"], ", ".join(result["scored"]) or "no site"
        say(f"Version {version} is scored on {sites}. See its scores with: reidloop models show {version}")
    elif "lacks" in result:
        version = result["model_version"]
        say(f"The model is version {version}. See its scores with: reidloop models show {version}")
        for lack in result["lacks"]:
            say(lack, "yellow")
        say(f"Make it live with: reidloop models promote {version}")
    elif "removed" in result:
        removed = ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in result["removed"].items())
        say(f"Removed {removed}.")
        if unknown := result.get("not_found"):
            say(f"Nothing was stored under {unknown} of the ids. Check them.", "yellow")
        for note in result["not_removed"]:
            say(f"Not removed: {note}", "yellow")
        for job_id in result.get("site_erasures", ()):
            say(f"A site had learned them. See its receipt with: reidloop jobs show {job_id}")
        for job_id in result.get("restarted_jobs", ()):
            say(f"Job {job_id} does some of its work again, without this data.")
    elif "enrolled" in result:
        items = f" as {result['items']} items" if result.get("tracks") and result.get("items") else ""
        say(f"Enrolled {result['enrolled']} images{items}, and rejected {len(result['rejected'])}.")
        _show_examples(result.get("examples", []))
        show_recordings(result.get("recordings", []))
        for note in [f"{one['path']}: {one['reason']}" for one in result["rejected"]] + result["warnings"]:
            say(note, "yellow")
    elif "indexed" in result:
        say(f"The gallery's index holds {result['indexed']} items.")
    elif result.get("deferred"):
        say("The upload is ready. Name its site with --together when you upload the last one.")
    elif (version := result.get("model_version")) is None:
        say("The site is for evaluation only, so no version was made.")
    elif result["promoted"]:
        say(f"Version {version} went live.", "green")
    else:
        held = (
            f"Version {version} is held, as you asked"
            if result["gate"]["passed"]
            else f"The gate held version {version}"
        )
        say(f"{held}. To use it anyway: reidloop models promote {version}", "yellow")
        show_gate(result["gate"])


def show_gate(gate: Gate) -> None:
    for check in gate["checks"]:
        say(
            f"{'Passed' if check['passed'] else 'Failed'}: {check['reason']}",
            "" if check["passed"] else "red",
        )


def show_galleries(galleries: Sequence[Gallery]) -> None:
    rows = (
        [one["name"], one["item_count"], one["model_version"], one["keep_images"], one["retention_days"]]
        for one in galleries
    )
    table(["gallery", "items", "version", "keeps images", "retention days"], rows)


def show_gallery(gallery: Gallery) -> None:
    def kept(made: MadeBy) -> str:
        by_site = ", ".join(f"{share:.1f}% on {site}" for site, share in made["retained"].items())
        return (by_site or "not measured") if made["mapped"] else "all: not mapped"

    show_galleries([gallery])
    if gallery["group_people"]:
        say("It groups its items into model-labelled people. `reidloop people list` shows them.")
    if gallery["recording_url"]:
        say(f"Its matches and sightings link to {gallery['recording_url']}")
    rows = ([made["version"], made["items"], kept(made)] for made in gallery["versions"] or ())
    table(["made by version", "items", "kept of re-embedding's score"], rows)
    if centred := gallery["centred_cameras"]:
        say(f"Searches subtract the mean of each of these cameras: {', '.join(centred)}.")
    elif gallery["centre_cameras"]:
        say("Centring does not act yet. It begins at 100 items, with 10 people in each of two cameras.")
    else:
        say("Centring is off.")


def mention_timeless(items: int) -> None:
    if items:
        say(f"Items that have no time, and so are in no range of time: {items}.", aside=True)


def show_with_moments(items: Sequence[Mapping[str, Any]], cells: Sequence[Mapping[str, object]]) -> None:
    """Prints each item's own cells, and then when and where it was recorded. Empty columns are left out."""
    rows = [{**own, **_moment_cells(item)} for item, own in zip(items, cells, strict=True)]
    if not rows:
        say("No item fits.")
        return
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    table(columns, ([row[name] for name in columns] for row in rows))
    for item in items:  # A link that a table has folded cannot be opened.
        if item.get("url"):
            say(f"Item {item['item_id']}: {item['url']}")


def _moment_cells(item: Mapping[str, Any]) -> dict[str, object]:
    metadata, first, last = item["metadata"] or {}, item["captured_at"], item["captured_until"]
    is_cut = "recording" in metadata
    own = {
        name: one for name, one in metadata.items() if name not in (OF_A_RECORDING if is_cut else ["second"])
    }
    length = first and last and datetime.fromisoformat(last) - datetime.fromisoformat(first)
    return {
        "time": local_time(first),
        "for": f"{length.total_seconds():.0f} s" if length else None,
        "recording": metadata.get("recording"),
        "second": metadata.get("second"),
        "track": None if is_cut else item["track_id"],
        "metadata": json.dumps(own, ensure_ascii=False) if own else None,
    }


def box_text(box: Sequence[int]) -> str:
    return ",".join(map(str, box))


def mention_box(used: SearchResult | Item | Candidates, *, aside: bool = False) -> None:
    if note := used.get("box_note"):
        say(f"{note} If it is not one person's crop, give --box.", "yellow", aside=aside)
    elif box := used.get("box"):
        say(f"The person in the box {box_text(box)} was used.", aside=aside)


def show_matches(result: SearchResult) -> None:
    cells = [
        {
            "item": one["item_id"],
            "person": one["person_id"],
            "camera": one["camera"],
            "similarity": f"{one['score']:.3f}",
            "match": "yes" if one["is_match"] else "no",
        }
        for one in result["matches"]
    ]
    show_with_moments(result["matches"], cells)
    mention_box(result)
    centred = ", with cameras centred" if result["centred"] else ""
    say(f"Searched with version {result['model_version']}{centred}.")
    alarms = result["false_alarm_rate"]
    rate = (
        f"false-alarm rate of {alarms:g}" if alarms else f"false-match rate of {result['false_match_rate']:g}"
    )
    say(f"The threshold is {result['threshold']}, for a {rate}.")
    mention_timeless(result["items_without_time"])
    if not result["calibrated"]:
        say(f"Not calibrated. {result['note'] or ''}", "yellow")


def local_time(timestamp: str | None) -> str | None:
    """Gives it in this machine's time zone, which it names."""
    try:
        return timestamp and f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    except (OverflowError, OSError, ValueError):  # The zone's rules do not reach that year.
        return timestamp


def short_time(timestamp: str | None) -> str | None:
    return timestamp and f"{timestamp[:16].replace('T', ' ')} UTC"


def latest_review(domain: Domain) -> LabelReview | None:
    return next(filter(None, (upload["label_review"] for upload in reversed(domain["uploads"]))), None)


def show_suspect_count(review: LabelReview | None) -> None:
    if review and review["suspects"]:
        say(f"{_summary(review)} `reidloop domains mislabelled` lists them.", "yellow")


def show_review(review: LabelReview | None) -> None:
    if review is None:
        say("The site's labels have not been checked. That happens when it is trained on.")
        return
    if review["suspects"]:
        rows = (
            [
                one["path"],
                one["person_id"],
                f"{one['similarity']:.2f}",
                one["nearest_person_id"],
                f"{one['nearest_similarity']:.2f}",
            ]
            for one in review["suspects"]
        )
        table(["path", "labelled", "similarity", "nearest person", "similarity"], rows)
    say(_summary(review))


def _summary(review: LabelReview) -> str:
    checked = f"{review['checked']} of {review['images']} training images were checked"
    return f"{checked}, and {len(review['suspects'])} look mislabelled."


# How a memory's privacy report looks in a terminal. The service chooses the words.


def show_privacy_note(privacy: Privacy) -> None:
    if summary := privacy["summary"]:
        say(f"{summary['headline']}.", f"bold {COLOURS.get(summary['risk'], 'yellow')}")
        for finding in summary["findings"]:
            say(f"  {finding['question']} {finding['answer']}.", COLOURS.get(finding["risk"], "yellow"))
            say(f"    {finding['reason']}")
    say(privacy["note"])


def show_privacy(privacy: Privacy) -> None:
    show_privacy_note(privacy)
    summary = privacy["summary"]
    for finding in summary["findings"] if summary else ():
        if finding["figures"]:
            say("")
            say(finding["question"], "bold")
        for figure in finding["figures"]:
            say(f"  {figure['name']}: {figure['value']}")
            say(f"    {figure['meaning']} {figure['direction']}", "dim")
