"""What a scripted service answers."""

import httpx

BROKEN = httpx.ConnectError("the line broke")


def refusal(status, wait=None):
    headers = {"content-type": "application/problem+json"} | ({"retry-after": str(wait)} if wait else {})
    return httpx.Response(status, headers=headers, json={"code": "busy", "detail": "Not now."})


def job(state, *stages, **result):
    """Both as the route that starts a job gives it, and as the job's own."""
    stages = [{"name": name, "state": state, "progress": 0, "eta_seconds": None} for name in stages]
    fields = {"id": "j1", "state": state, "stages": stages, "error": None, "result": result or None}
    return httpx.Response(200, json=fields | {"job": fields})
