"""Signing in, and what each session may do."""

import re
from datetime import timedelta

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import update

from reidloop_services.access.sessions import Sessions
from reidloop_services.access.tables import ApiKey, Ticket
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import UnauthorizedError
from tests.api.test_access import LIMITED, A, G, R, S, T, entries, new_key
from tests.support.files import person_folders, picture, zipped
from tests.support.learning import add_version
from tests.support.modes import both_modes, embedded_only
from tests.support.traces import traces

ALL = {A, T, G, S, R, LIMITED}
PUBLIC = {"GET /ui/sign-in", "GET /ui/sign-in/{link}", "GET /ui/{rest:path}"}
# Who may call each route, and the action that the audit log records. A new route must be added here.
ROUTES = {
    "GET /": (ALL, None),
    "GET /ui/sites": ({A, T, R}, None),
    "GET /ui/sites/{name}": ({A, T, R}, None),
    "GET /ui/sites/{name}/memory": ({A, T, R}, "read_memory"),
    "GET /ui/sites/{name}/privacy-report": ({A, T, R}, "read_memory"),
    "GET /ui/sites/{name}/style": ({A, T}, "view_image"),
    "GET /ui/sites/{name}/memory/{item}": ({A, T}, "view_image"),
    "GET /ui/sites/{name}/memory/{item}/restyled": ({A, T}, "view_image"),
    "GET /ui/sites/{name}/links": ({A, T}, "view_image"),
    "GET /ui/sites/{name}/links/{link}/images/{image}": ({A, T}, "view_image"),
    "POST /ui/sites/{name}/links/{link}": ({A, T}, "answer_link"),
    "GET /ui/sites/{name}/deadline": ({A}, None),
    "POST /ui/sites/{name}/deadline/ask": ({A}, None),
    "POST /ui/sites/{name}/deadline": ({A}, "set_domain"),
    "GET /ui/sites/{name}/delete": ({A}, None),
    "POST /ui/sites/{name}/delete": ({A}, "erase"),
    "GET /ui/uploads": ({A, T}, None),
    "POST /ui/uploads": ({A, T}, "upload"),
    "GET /ui/sites/{name}/updates": ({A, T}, None),
    "POST /ui/sites/{name}/updates": ({A, T}, "upload"),
    "GET /ui/jobs": ({A, T, R, LIMITED}, None),
    "GET /ui/jobs/{job_id}": ({A, T, R, LIMITED}, None),
    "GET /ui/jobs/{job_id}/receipt": ({A, T, R, LIMITED}, None),
    "POST /ui/jobs/{job_id}/cancel": ({A, T, LIMITED}, "cancel_job"),
    "POST /ui/jobs/{job_id}/retry": ({A, T, LIMITED}, "retry_job"),
    "GET /ui/models": (ALL, None),
    "GET /ui/models/{version}": (ALL, None),
    "GET /ui/model-files": ({A, T}, None),
    "POST /ui/model-files": ({A, T}, "bring_model"),
    "POST /ui/models/{version}/evaluations": ({A, T}, "evaluate"),
    "GET /ui/models/{version}/evaluations/{name}": ({A, T, R}, None),
    "GET /ui/models/{version}/evaluations/{name}/worst-queries": ({A, T}, "read_queries"),
    "GET /ui/compare": (ALL, None),
    "GET /ui/models/{version}/export": ({A, T}, "export"),
    "GET /ui/models/{version}/promote": ({A, T}, None),
    "POST /ui/models/{version}/promote": ({A, T}, "promote"),
    "GET /ui/search": ({A, G, S, LIMITED}, None),
    "POST /ui/galleries/{name}/search": ({A, G, S, LIMITED}, "search"),
    "POST /ui/galleries/{name}/search/again": ({A, G, S, LIMITED}, "search"),
    "GET /ui/galleries/{name}/items/{item}/image": ({A, T, G, LIMITED}, "view_image"),
    "GET /ui/galleries/{name}/items": ({A, T, G, LIMITED}, "read_items"),
    "POST /ui/galleries/{name}/items/find": ({A, T, G, LIMITED}, "read_items"),
    "GET /ui/galleries/{name}/items/{item}/labels": ({A, T, G, LIMITED}, "read_items"),
    "POST /ui/galleries/{name}/items/{item}/labels": ({A, T, LIMITED}, "relabel"),
    "GET /ui/galleries": (ALL, None),
    "POST /ui/galleries": ({A, LIMITED}, "set_gallery"),
    "GET /ui/galleries/{name}": (ALL, None),
    "GET /ui/galleries/{name}/options": ({A, LIMITED}, None),
    "POST /ui/galleries/{name}/options/ask": ({A, LIMITED}, None),
    "POST /ui/galleries/{name}/options": ({A, LIMITED}, "set_gallery"),
    "POST /ui/galleries/{name}/items": ({A, T, LIMITED}, "enrol"),
    "GET /ui/galleries/{name}/imports": ({A, T, LIMITED}, None),
    "POST /ui/galleries/{name}/imports": ({A, T, LIMITED}, "enrol"),
    "GET /ui/galleries/{name}/delete": ({A, LIMITED}, None),
    "POST /ui/galleries/{name}/delete": ({A, LIMITED}, "erase"),
    "GET /ui/galleries/{name}/people": ({A, T, G, LIMITED}, "read_people"),
    "POST /ui/galleries/{name}/people/find": ({A, T, G, LIMITED}, "read_people"),
    "GET /ui/galleries/{name}/people/{person}": ({A, T, G, LIMITED}, "read_people"),
    "POST /ui/galleries/{name}/people/merge/ask": ({A, T, G, LIMITED}, "read_people"),
    "POST /ui/galleries/{name}/people/merge": ({A, T, LIMITED}, "merge_people"),
    "POST /ui/galleries/{name}/people/regroup": ({A, T, LIMITED}, "regroup_people"),
    "POST /ui/galleries/{name}/people/{person}/split": ({A, T, LIMITED}, "split_person"),
    "GET /ui/inventory": ({A, T, R}, None),
    "GET /ui/erasures": ({A, T, R, LIMITED}, None),
    "POST /ui/erasures/candidates": ({A, LIMITED}, "find_candidates"),
    "POST /ui/erasures/ask": ({A, LIMITED}, None),
    "POST /ui/erasures": ({A, LIMITED}, "erase"),
    "GET /ui/audit": ({A}, None),
    "GET /ui/audit/export": ({A}, "export_audit"),
    "GET /ui/keys": ({A}, None),
    "POST /ui/keys": ({A}, "create_key"),
    "POST /ui/keys/{key_id}/revoke": ({A}, "revoke_key"),
    "GET /ui/webhooks": ({A}, None),
    "POST /ui/webhooks": ({A}, "create_webhook"),
    "GET /ui/webhooks/{webhook_id}": ({A}, None),
    "POST /ui/webhooks/{webhook_id}/secret": ({A}, "renew_webhook"),
    "POST /ui/webhooks/{webhook_id}/test": ({A}, "send_webhook"),
    "POST /ui/webhooks/{webhook_id}/deliveries/{delivery_id}/retry": ({A}, "send_webhook"),
    "POST /ui/webhooks/{webhook_id}/delete": ({A}, "delete_webhook"),
    "POST /ui/sign-out": (ALL, "sign_out"),
}
CALLS = {route: re.sub(r"\{\w+\}", "0", route).split() for route in ROUTES}


@embedded_only
def test_every_route_needs_a_session_and_every_change_its_token(api, sign_in):
    served = {
        f"{method} {route.path}"
        for route in iter_route_contexts(api.app.routes)
        for method in route.methods or ()
        if route.path == "/" or route.path.startswith("/ui/")
    }
    assert served == ROUTES.keys() | PUBLIC

    visitor, other = sign_in(), sign_in()
    logged = entries(api)
    for route, (method, path) in CALLS.items():
        refusal = api.request(method, path)  # a key is no session
        if method == "GET":
            assert refusal.headers["location"].startswith("/ui/sign-in?next="), route
        else:
            assert refusal.status_code == 401, route
            for token in (None, b"\xe9", other.headers["X-CSRF-Token"]):
                request = visitor.build_request(method, path, headers=token and {"X-CSRF-Token": token})
                if token is None:
                    del request.headers["X-CSRF-Token"]
                assert visitor.send(request).json()["code"] == "csrf_token", route
    assert entries(api) == logged
    assert visitor.get("/v1/jobs").status_code == 401  # and a session is no key


@embedded_only
def test_every_route_admits_its_roles_alone_and_is_logged(api, sign_in):
    keys = {role: new_key(api, role) for role in (A, T, G, S, R)} | {
        LIMITED: new_key(api, A, galleries=["0"])
    }
    for who, key in keys.items():
        visitor = sign_in(key)
        for route, (allowed, _) in ROUTES.items():
            reply = visitor.request(*CALLS[route])
            assert reply.status_code in ((200, 204, 404, 422) if who in allowed else (403,)), (who, route)
            assert reply.headers["cache-control"] == "no-store"
            assert "script-src 'self';" in reply.headers["content-security-policy"]
        log = entries(api, key_id=key["id"])
        done = [entry["action"] for entry in log if entry["outcome"] != "forbidden"]
        expected = [action for allowed, action in ROUTES.values() if action and who in allowed]
        assert done == ["create_link", "sign_in", *expected]
        assert len(log) - len(done) == sum(who not in allowed for allowed, _ in ROUTES.values())


@embedded_only
def test_a_limited_key_sees_and_touches_nothing_else(api, context, sign_in):
    add_version(context)
    for name in ("own", "Elsewhere"):
        api.put(f"/v1/galleries/{name}", json={"keep_images": True})
        items = api.post(f"/v1/galleries/{name}/items", files=[("images", picture())] * 2).json()["items"]
        job = api.post("/v1/erasures", json={"gallery": name, "item_ids": [items[0]["id"]]}).json()["job"]
    api.post("/v1/domains?name=Elsewhere", content=zipped(person_folders()))
    visitor, admin = sign_in(new_key(api, A, galleries=["own"])), sign_in()

    for page in ("/", "/ui/jobs", "/ui/galleries", "/ui/search", "/ui/erasures"):
        assert "Elsewhere" in admin.get(page).text, page
        assert "Elsewhere" not in visitor.get(page).raise_for_status().text, page
    assert "Queues and workers" not in visitor.get("/").text
    refused = [
        *(visitor.request(*CALLS[route]) for route in ROUTES if "/galleries/" in route),
        *(
            visitor.request(*route.format(job_id=job["id"]).split())
            for route in ROUTES
            if "{job_id}" in route
        ),
        visitor.get("/ui/search?gallery=Elsewhere"),
        visitor.post("/ui/galleries", data={"name": "new"}),
    ]
    for place in ({"gallery": "Elsewhere"}, {"domain": "Elsewhere"}):
        refused += [
            visitor.post("/ui/erasures/ask", data=place | {"person_id": "7"}),
            visitor.post("/ui/erasures", data=place | {"person_id": "7"}),
            visitor.post("/ui/erasures/candidates", data=place, files={"image": picture()}),
        ]
    assert {reply.status_code for reply in refused} == {403}
    assert admin.get(f"/ui/galleries/Elsewhere/items/{items[1]['id']}/image").status_code == 200
    assert visitor.get(f"/ui/galleries/own/items/{items[1]['id']}/image").status_code == 404


def test_a_link_works_once_and_leads_only_to_our_own_pages(api, context):
    def link():
        return api.post("/v1/sign-in-links").json()["path"]

    with httpx.Client(base_url=api.base_url) as visitor:
        used = link()
        cookie = visitor.get(used).headers["set-cookie"]
        assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
        assert "Secure" not in cookie
        [(name, secret)] = visitor.cookies.items()
        assert not traces(context, secret, used.rpartition("/")[2])
        assert visitor.get(used).status_code == 401
        assert visitor.get(f"/ui/sign-in/{secret}").status_code == 401
        assert api.get("/", headers={"Cookie": f"{name}={link().rpartition('/')[2]}"}).status_code == 303

        for asked, given in (("/ui/jobs?state=failed",) * 2, ("//host.invalid", "/"), ("/ui/\nx", "/")):
            assert visitor.get(link(), params={"next": asked}).headers["location"] == given
        assert "Secure" in visitor.get(link(), headers={"X-Forwarded-Proto": "https"}).headers["set-cookie"]

        late = link()
        with context.db.write() as session:
            session.execute(update(Ticket).where(Ticket.is_link).values(expires_at=now()))
        assert "has expired" in visitor.get(late).text


@both_modes
def test_a_session_holds_in_every_process_until_it_or_its_key_ends(api, context, serve, sign_in):
    revoked, expiring = new_key(api, R), new_key(api, R, expires_in_days=1)
    visitors = {
        "revoked": sign_in(revoked),
        "expired": sign_in(expiring),
        "left": sign_in(),
        "old": sign_in(),
    }
    cookies = {name: dict(visitor.cookies).popitem() for name, visitor in visitors.items()}
    second = serve(context)

    def signed_in():
        host = {"Host": api.base_url.netloc.decode()}  # as a balancer would pass it on
        return {
            name
            for name, cookie in cookies.items()
            if second.get("/ui/jobs", headers=host | {"Cookie": "=".join(cookie)}).status_code == 200
        }

    assert signed_in() == visitors.keys()
    api.delete(f"/v1/keys/{revoked['id']}")
    visitors["left"].post("/ui/sign-out")
    with context.db.write() as session:
        session.execute(update(ApiKey).where(ApiKey.id == expiring["id"]).values(expires_at=now()))
    assert signed_in() == {"old"}
    with pytest.raises(UnauthorizedError):
        Sessions(context, "a new admin key").caller(cookies["old"][1])
    with context.db.write() as session:
        session.execute(update(Ticket).values(expires_at=now() - timedelta(seconds=1)))
    assert not signed_in()
