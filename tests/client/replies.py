"""What a scripted service answers."""

from collections import Counter

import httpx

BROKEN = httpx.ConnectError("the line broke")


def refusal(status, wait=None):
    headers = {"content-type": "application/problem+json"} | ({"retry-after": str(wait)} if wait else {})
    return httpx.Response(status, headers=headers, json={"code": "busy", "detail": "Not now."})


def job(state, *stages, eta_seconds=None, **result):
    """Both as the route that starts a job gives it, and as the job's own."""
    stage = {"state": state, "progress": 0, "eta_seconds": None}
    totals = [
        stage | {"name": name, "parts": parts, "parts_done": parts * (state == "succeeded")}
        for name, parts in Counter(stages).items()
    ]
    fields = {"id": "j1", "state": state, "error": None, "result": result or None, "eta_seconds": eta_seconds}
    fields |= {"stages": [stage | {"name": name} for name in stages], "stage_totals": totals}
    return httpx.Response(200, json=fields | {"job": fields})
