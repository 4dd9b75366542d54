"""Keys, roles and the audit log."""

import csv
import io
import re
from datetime import timedelta

import httpx
from sqlalchemy import update

from reidloop_services.access import audit_log
from reidloop_services.access.tables import ApiKey, AuditEntry
from reidloop_services.core.db.base import now
from tests.support.files import person_folders, picture, zipped
from tests.support.learning import add_version
from tests.support.modes import both_modes
from tests.support.traces import traces

A, T, S, R = "admin", "trainer", "search", "read-only"
G, DEVICE = "investigator", "device"  # G is for guard
LIMITED = "an admin key that is limited to the gallery 0"
PUBLIC = {"GET /healthz", "GET /readyz"}
# Who may call each route, and the action that the audit log records. A new route must be added here.
ROUTES = {
    "POST /v1/domains": ({A, T}, "upload"),
    "GET /v1/domains": ({A, T, R}, None),
    "GET /v1/domains/{name}": ({A, T, R}, None),
    "PATCH /v1/domains/{name}": ({A}, "set_domain"),
    "DELETE /v1/domains/{name}": ({A}, "erase"),
    "POST /v1/domains/{name}/updates": ({A, T}, "upload"),
    "GET /v1/domains/{name}/memory": ({A, T, R}, "read_memory"),
    "GET /v1/domains/{name}/privacy-report": ({A, T, R}, "read_memory"),
    "GET /v1/domains/{name}/links": ({A, T, R}, None),
    "PUT /v1/domains/{name}/links/{link}/answer": ({A, T}, "answer_link"),
    "DELETE /v1/domains/{name}/links/{link}/answer": ({A, T}, "answer_link"),
    "GET /v1/domains/{name}/links/{link}/images/{image}": ({A, T}, "view_image"),
    "GET /v1/domains/{name}/memory/{item}": ({A, T}, "view_image"),
    "POST /v1/transfers": ({A, T, LIMITED}, "begin_transfer"),
    "GET /v1/transfers": ({A, T, R, LIMITED}, None),
    "GET /v1/transfers/{transfer_id}": ({A, T, R, LIMITED}, None),
    "PUT /v1/transfers/{transfer_id}/parts/{number}": ({A, T, LIMITED}, None),
    "DELETE /v1/transfers/{transfer_id}": ({A, T, LIMITED}, "abandon_transfer"),
    "GET /v1/jobs": ({A, T, R, LIMITED}, None),
    "GET /v1/jobs/{job_id}": ({A, T, R, LIMITED}, None),
    "GET /v1/jobs/{job_id}/losses": ({A, T, R, LIMITED}, None),
    "POST /v1/jobs/{job_id}/cancel": ({A, T, LIMITED}, "cancel_job"),
    "POST /v1/jobs/{job_id}/retry": ({A, T, LIMITED}, "retry_job"),
    "GET /v1/models": ({A, T, G, S, R, LIMITED}, None),
    "POST /v1/models": ({A, T}, "bring_model"),
    "GET /v1/models/current": ({A, T, G, S, R, LIMITED}, None),
    "GET /v1/models/{version}": ({A, T, G, S, R, LIMITED}, None),
    "GET /v1/models/{version}/card": ({A, T, G, S, R, LIMITED}, None),
    "POST /v1/models/{version}/evaluations": ({A, T}, "evaluate"),
    "GET /v1/models/{version}/evaluations/{name}": ({A, T, R}, None),
    "GET /v1/models/{version}/evaluations/{name}/worst-queries": ({A, T}, "read_queries"),
    "GET /v1/models/{version}/comparisons/{other}": ({A, T, G, S, R, LIMITED}, None),
    "GET /v1/models/{version}/losses": ({A, T, G, S, R, LIMITED}, None),
    "GET /v1/models/{version}/promotion": ({A, T}, None),
    "POST /v1/models/{version}/promote": ({A, T}, "promote"),
    "GET /v1/models/{version}/export": ({A, T}, "export"),
    "GET /v1/models/current/export": ({A, T, DEVICE}, "export"),
    "POST /v1/models/prune": ({A}, "prune"),
    "POST /v1/embeddings": ({A, G, S, LIMITED}, "embed"),
    "POST /v1/detections": ({A, T, G, S, LIMITED}, "detect"),
    "GET /v1/galleries": ({A, T, G, S, R, LIMITED}, None),
    "PUT /v1/galleries/{name}": ({A, LIMITED}, "set_gallery"),
    "GET /v1/galleries/{name}": ({A, T, G, S, R, LIMITED}, None),
    "GET /v1/galleries/{name}/cameras": ({A, T, G, S, R, LIMITED}, None),
    "DELETE /v1/galleries/{name}": ({A, LIMITED}, "erase"),
    "POST /v1/galleries/{name}/items": ({A, T, LIMITED}, "enrol"),
    "GET /v1/galleries/{name}/items": ({A, T, G, LIMITED}, "read_items"),
    "GET /v1/galleries/{name}/items/{item}": ({A, T, G, LIMITED}, "read_items"),
    "GET /v1/galleries/{name}/items/{item}/image": ({A, T, G, LIMITED}, "view_image"),
    "DELETE /v1/galleries/{name}/items/{item}": ({A, LIMITED}, "erase"),
    "PATCH /v1/galleries/{name}/items": ({A, T, LIMITED}, "relabel"),
    "PATCH /v1/galleries/{name}/items/{item}": ({A, T, LIMITED}, "relabel"),
    "POST /v1/galleries/{name}/vectors": ({A, T, LIMITED}, "enrol"),
    "GET /v1/galleries/{name}/vectors": ({A, LIMITED}, "export_vectors"),
    "POST /v1/galleries/{name}/imports": ({A, T, LIMITED}, "enrol"),
    "POST /v1/galleries/{name}/search": ({A, G, S, LIMITED}, "search"),
    "GET /v1/galleries/{name}/people": ({A, T, G, LIMITED}, "read_people"),
    "GET /v1/galleries/{name}/people/{person}": ({A, T, G, LIMITED}, "read_people"),
    "POST /v1/galleries/{name}/people/{person}/merge": ({A, T, LIMITED}, "merge_people"),
    "POST /v1/galleries/{name}/people/regroup": ({A, T, LIMITED}, "regroup_people"),
    "POST /v1/galleries/{name}/people/{person}/split": ({A, T, LIMITED}, "split_person"),
    "DELETE /v1/galleries/{name}/people/{person}": ({A, LIMITED}, "erase"),
    "POST /v1/erasures": ({A, LIMITED}, "erase"),
    "POST /v1/erasures/preview": ({A, LIMITED}, None),
    "GET /v1/erasures": ({A, T, R, LIMITED}, None),
    "GET /v1/erasures/restrictions": ({A, T, R}, None),
    "POST /v1/erasures/candidates": ({A, LIMITED}, "find_candidates"),
    "GET /v1/inventory": ({A, T, R}, None),
    "GET /metrics": ({A, T, R}, None),
    "POST /v1/keys": ({A}, "create_key"),
    "GET /v1/keys": ({A}, None),
    "DELETE /v1/keys/{key_id}": ({A}, "revoke_key"),
    "POST /v1/webhooks": ({A}, "create_webhook"),
    "GET /v1/webhooks": ({A}, None),
    "GET /v1/webhooks/{webhook_id}": ({A}, None),
    "DELETE /v1/webhooks/{webhook_id}": ({A}, "delete_webhook"),
    "POST /v1/webhooks/{webhook_id}/secret": ({A}, "renew_webhook"),
    "POST /v1/webhooks/{webhook_id}/test": ({A}, "send_webhook"),
    "GET /v1/webhooks/{webhook_id}/deliveries": ({A}, None),
    "POST /v1/webhooks/{webhook_id}/deliveries/{delivery_id}/retry": ({A}, "send_webhook"),
    "POST /v1/sign-in-links": ({A, T, G, S, R, LIMITED}, "create_link"),
    "GET /v1/audit": ({A}, None),
    "GET /v1/audit/export": ({A}, "export_audit"),
}


def new_key(api, role, name="a key", **options):
    return api.post("/v1/keys", json={"name": name, "role": role, **options}).raise_for_status().json()


def using(key):
    return {"Authorization": f"Bearer {key['key']}"}


def entries(api, **filters):
    """Oldest first."""
    return api.get("/v1/audit", params={"limit": 1000, **filters}).json()["items"][::-1]


@both_modes
def test_every_route_admits_its_roles_alone_and_is_logged(api):
    paths = api.get("/openapi.json").json()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == ROUTES.keys() | PUBLIC
    calls = {route: re.sub(r"\{\w+\}", "0", route).split() for route in [*ROUTES, *PUBLIC]}

    with httpx.Client(base_url=api.base_url) as stranger:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            statuses = {
                route: stranger.request(*call, headers=headers).status_code for route, call in calls.items()
            }
            assert statuses == dict.fromkeys(ROUTES, 401) | dict.fromkeys(PUBLIC, 200)

    keys = {role: new_key(api, role) for role in (A, T, G, S, R, DEVICE)} | {
        LIMITED: new_key(api, A, galleries=["0"])
    }
    for who, key in keys.items():
        for route, (allowed, _) in ROUTES.items():
            status = api.request(*calls[route], headers=using(key)).status_code
            assert status in ((200, 201, 202, 404, 422) if who in allowed else (403,)), (who, route, status)
        log = entries(api, key_id=key["id"])
        done = [entry["action"] for entry in log if entry["outcome"] != "forbidden"]
        assert done == [action for allowed, action in ROUTES.values() if action and who in allowed]
        assert len(log) - len(done) == sum(who not in allowed for allowed, _ in ROUTES.values())

    elsewhere = using(new_key(api, A, galleries=["another"]))
    for route in (route for route in ROUTES if "/galleries/" in route):
        assert api.request(*calls[route], headers=elsewhere).status_code == 403, route


def test_a_limited_key_sees_nothing_of_other_galleries_or_of_sites(api, context):
    add_version(context)
    jobs = {}
    for name in ("own", "other"):
        api.put(f"/v1/galleries/{name}")
        api.post(f"/v1/galleries/{name}/items", files={"images": picture()}, data={"person_id": "7"})
        jobs[name] = api.post("/v1/erasures", json={"gallery": name, "person_id": 7}).json()["job"]["id"]
    jobs["site"] = api.post("/v1/domains?name=own", content=zipped(person_folders())).json()["job"]["id"]
    api.headers.update(using(new_key(api, A, galleries=["own"])))

    assert [one["name"] for one in api.get("/v1/galleries").json()["items"]] == ["own"]
    assert [one["id"] for one in api.get("/v1/jobs").json()["items"]] == [jobs["own"]]
    assert [one["job"]["id"] for one in api.get("/v1/erasures").json()["items"]] == [jobs["own"]]
    assert [api.get(f"/v1/jobs/{job}").status_code for job in jobs.values()] == [200, 403, 403]
    assert api.post(f"/v1/jobs/{jobs['site']}/cancel").status_code == 403
    for place, refused in (
        ({"gallery": "own"}, False),
        ({"gallery": "other"}, True),
        ({"domain": "own"}, True),
    ):
        erasure = api.post("/v1/erasures", json=place | {"person_id": "7"})
        candidates = api.post("/v1/erasures/candidates", data=place, files={"image": picture()})
        assert (erasure.status_code, candidates.status_code) == ((403, 403) if refused else (202, 200))


@both_modes
def test_a_key_is_shown_once_stored_hashed_and_ends_when_it_expires_or_is_revoked(api, context):
    expiring, revoked = new_key(api, R, expires_in_days=1), new_key(api, R, "Revoked-Example")
    assert traces(context, "Revoked-Example", revoked["key"][3:]) == {"Revoked-Example"}
    assert revoked["key"][3:] not in api.get("/v1/keys").text
    assert {api.get("/v1/jobs", headers=using(key)).status_code for key in (expiring, revoked)} == {200}

    with context.db.write() as session:
        session.execute(update(ApiKey).where(ApiKey.expires_at.is_not(None)).values(expires_at=now()))
    api.delete(f"/v1/keys/{revoked['id']}")
    for key, listed, state in zip(
        (expiring, revoked), api.get("/v1/keys").json()["items"], ("expired", "revoked"), strict=True
    ):
        refusal = api.get("/v1/jobs", headers=using(key))
        assert (refusal.status_code, listed["state"]) == (401, state)
        assert state in refusal.json()["detail"]


@both_modes
def test_the_log_says_who_did_what_and_holds_no_person(api, context):
    add_version(context)
    key = new_key(api, A, "desk")
    api.headers.update(using(key))
    upload = api.post("/v1/domains?name=a", content=zipped(person_folders())).json()["job"]
    api.put("/v1/galleries/g")
    api.post("/v1/galleries/g/items", files={"images": picture()}, data={"person_id": "Ann-Example"})
    api.post("/v1/galleries/g/search", files={"image": picture(99)}, data={"person_id": "Ann-Example"})
    api.post("/v1/erasures/candidates", files={"image": picture(99)}, data={"gallery": "g"})
    erasure = api.post("/v1/erasures", json={"gallery": "g", "person_id": "Ann-Example"}).json()["job"]
    api.get("/v1/models/1/export")
    api.get("/v1/domains/%00/memory/5")

    fields = ("action", "outcome", "domain", "gallery", "target", "job_id")
    log = entries(api, key_id=key["id"])
    assert [tuple(entry[field] for field in fields) for entry in log] == [
        ("upload", "ok", "a", None, None, upload["id"]),
        ("set_gallery", "ok", None, "g", None, None),
        ("enrol", "ok", None, "g", None, None),
        ("search", "ok", None, "g", None, None),
        ("find_candidates", "ok", None, "g", None, None),
        ("erase", "ok", None, "g", None, erasure["id"]),
        ("export", "ok", None, None, "1", None),
        ("view_image", "domain_not_found", None, None, "5", None),
    ]
    assert {(entry["key_name"], entry["role"]) for entry in log} == {("desk", A)}
    assert context.db.scrub()
    assert not traces(context, "Ann-Example", picture(99))

    with context.db.write() as session:
        long_ago = now() - timedelta(days=context.settings.audit_retention_days)
        session.execute(update(AuditEntry).where(AuditEntry.action != "erase").values(at=long_ago))
    audit_log.expire_audit_entries(context)
    assert [entry["action"] for entry in entries(api)] == ["erase"]


def test_users_text_stays_text_in_the_csv(api, monkeypatch):
    monkeypatch.setattr(audit_log, "BATCH", 2)
    names = {
        "=1+1": "'=1+1",
        "+1": "'+1",
        "-1": "'-1",
        "@SUM(A1)": "'@SUM(A1)",
        "a;=1": "a;'=1",
        'Zürich, "Nord"-1': 'Zürich, "Nord"-1',
    }
    for name in names:
        api.put(f"/v1/galleries/{name}", headers=using(new_key(api, A, name)))
    export = api.get("/v1/audit/export", params={"action": "set_gallery"})
    rows = list(csv.DictReader(io.StringIO(export.content.decode("utf-8-sig"))))[::-1]
    assert [(row["key_name"], row["gallery"]) for row in rows] == [(text, text) for text in names.values()]
    listed = api.get("/v1/audit", params={"action": "set_gallery"}).json()["items"][-1]
    unquoted = ("id", "at", "key_id", "role", "action", "outcome", "saw_images")
    assert ([*rows[0]], [rows[0][one] for one in unquoted]) == (
        [*listed],
        [str(listed[one]) for one in unquoted],
    )


def test_mistakes_in_keys_and_erasures_are_named(api):
    api.put("/v1/galleries/g")
    cases = [
        ("/v1/keys", '{"name": "a", "role": "owner"}', 422, "read-only"),
        ("/v1/keys", '{"name": "a", "role": "search", "gallery": "g"}', 422, "gallery"),
        ("/v1/keys", '{"name": "a", "role": "device", "galleries": ["g"]}', 422, "no gallery"),
        ("/v1/keys", '{"name": "a", "role": "search", "galleries": []}', 422, "galleries"),
        ("/v1/keys", '{"name": "a", "role": "search", "expires_in_days": NaN}', 422, "expires_in_days"),
        ("/v1/keys", r'{"name": "\u0000", "role": "search"}', 422, "printable"),
        ("/v1/erasures", '{"person_id": "7"}', 422, "a domain or a gallery"),
        ("/v1/erasures", '{"gallery": "g"}', 422, "person_id or item_ids"),
        ("/v1/erasures", '{"gallery": "g", "person_id": ""}', 422, "person_id"),
        ("/v1/erasures", '{"domain": "a", "item_ids": [1]}', 422, "only a gallery"),
        ("/v1/erasures", '{"gallery": "g", "item_ids": [99999999999999999999]}', 422, "item_ids"),
        ("/v1/erasures", r'{"gallery": "g", "person_id": "\u0000"}', 422, "control character"),
        ("/v1/erasures", r'{"gallery": "g", "person_id": "\ud800"}', 422, "person_id"),
        ("/v1/erasures", r'{"domain": "\ud800", "person_id": "7"}', 404, "no site"),
        ("/v1/erasures", '{"gallery": "g", "person_id": "7"}', 404, "Nothing is stored"),
    ]
    for path, body, status, named in cases:
        response = api.post(path, content=body, headers={"Content-Type": "application/json"})
        assert (response.status_code, named in response.json()["detail"]) == (status, True), response.text
    assert api.post("/v1/erasures/candidates", files={"image": picture()}).status_code == 422
    assert api.get("/v1/audit?action=%00").status_code == 422
    assert api.get(f"/v1/audit?cursor={2**62}").status_code == 200
