"""The rows of a service that has been busy, written directly."""

from datetime import timedelta

from sqlalchemy import insert

from reidloop_services.core.db.base import now
from reidloop_services.models.recipes import dump_recipe
from reidloop_services.ops.schema import metadata
from tests.support.learning import RECIPE

STATES = ("succeeded", "failed", "running", "queued", "cancelled")


def write_history(context, sites, jobs, text=""):
    """Version N learned site N, and the last is live. `text` is in everything that users choose."""
    at, numbers = now(), range(1, sites + 1)
    names = {n: f"site {n}{text}" for n in numbers}
    pairs = [(version, n) for version in numbers for n in range(1, version + 1)]
    rejected = [{"path": text, "reason": text}]
    report = {"layout": "folders", "warnings": [text], "rejected": rejected, "errors": []}
    gate = {"passed": True, "checks": [{"passed": True, "reason": text}]}
    scores = dict.fromkeys(("rank1", "rank5", "rank10", "minp", "threshold"), 0.5)

    request = {"recipe": dump_recipe(RECIPE), "layout": None, "keep_evaluation_set": None}
    request |= {"recipe_chosen": True, "train": True, "fresh": False}

    def job(n):
        state, site = STATES[n % len(STATES)], (n - 1) % sites + 1
        return {
            "id": f"job{n}",
            "number": n,
            "turn": n,
            "kind": "update",
            "state": state,
            "domain_id": f"d{site}",
            "upload_id": f"u{site}",
            "request": {"domain": names[site], **request},
            "error": {"code": "failed", "detail": text, "stage": "train"} if state == "failed" else None,
        }

    rows = {
        "domains": [
            {"id": f"d{n}", "number": n, "name": names[n], "keep_evaluation_set": True} for n in numbers
        ],
        "uploads": [
            {"id": f"u{n}", "domain_id": f"d{n}", "report": report, "retained_until": at + timedelta(days=1)}
            for n in numbers
        ],
        "jobs": [job(n) for n in range(1, jobs + 1)],
        "stages": [
            {
                "job_id": f"job{n}",
                "position": 0,
                "name": "train",
                "queue": "gpu",
                "state": STATES[n % len(STATES)],
            }
            for n in range(1, jobs + 1)
        ],
        "evaluation_sets": [
            {"id": f"e{n}", "domain_id": f"d{n}", "upload_id": f"u{n}", "key": "pack", "people": [text]}
            | {"keep": True, "images": 9, "single_camera": False}
            for n in numbers
        ],
        "memories": [
            {"id": f"m{n}", "domain_id": f"d{n}", "job_id": f"job{n}", "style_key": "s"} for n in numbers
        ],
        "memory_items": [
            {"memory_id": f"m{n}", "person_id": text, "key": "k"} for n in numbers for _ in numbers
        ],
        "versions": [
            {"version": n, "parent": n - 1 or None, "job_id": f"job{n}", "live": n == sites, "fresh": n == 1}
            | {"recipe": recipe, "weights_key": "w", "gate": gate, "went_live_at": at}
            for recipe in [dump_recipe(RECIPE)]
            for n in numbers
        ],
        "version_domains": [
            {"version": version, "position": n, "name": names[n], "memory_id": f"m{n}"}
            for version, n in pairs
        ],
        # A site scores 90 when it is learned, and loses half a point with each later version.
        "scores": [
            {"version": version, "evaluation_set_id": f"e{n}", "map": 90 - (version - n) / 2, **scores}
            for version, n in pairs
        ],
        "galleries": [{"id": f"g{n}", "number": n, "name": f"gallery {n}{text}"} for n in numbers],
        "erasures": [{"job_id": f"job{n}", "owner_id": f"d{n}", "removed": {}} for n in numbers],
        "api_keys": [
            {"name": text, "role": "search", "galleries": [text], "digest": str(n)} for n in numbers
        ],
        "audit_entries": [
            {"key_name": text, "role": "search", "action": "search", "outcome": "ok", "gallery": text}
            for _ in numbers
        ],
    }
    with context.db.write() as session:
        for table, values in rows.items():
            session.execute(insert(metadata.tables[table]), values)
