"""Who may see digests, and what the audit log knows of who saw ids and images."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import update

from reidloop import Client, ReidloopError
from reidloop_services.access.tables import AuditEntry
from reidloop_services.core.db.base import now
from reidloop_services.core.errors import InvalidError
from reidloop_services.jobs.service import get_job
from reidloop_services.ops.backups.erasures import parse_erasures
from tests.api.test_access import A, R, T, entries, new_key, using
from tests.support import commands, jobs
from tests.support.deployment import KEY
from tests.support.files import picture, zipped
from tests.support.learning import add_version, footage, start
from tests.support.lineage import add_learned_version
from tests.support.modes import embedded_only
from tests.support.pages import table_rows


@embedded_only
def test_only_admins_see_digests(api, context, sign_in, tmp_path):
    add_learned_version(context, "a")
    job = api.post("/v1/erasures", json={"domain": "a", "person_id": "a-ann"}).json()["job"]["id"]
    digest = api.get("/v1/erasures").json()["items"][0]["person_digest"]
    paths = ["/v1/erasures", "/v1/erasures/restrictions", "/v1/jobs", "/v1/inventory", "/v1/domains", "/"]
    paths += ["/ui/erasures", f"/ui/jobs/{job}", f"/ui/jobs/{job}/receipt", "/ui/sites/a"]
    for role in (A, T, R):
        key = new_key(api, role)
        visitor = sign_in(key)
        replies = {path: visitor.get(path, headers=using(key)).raise_for_status() for path in paths}
        shown = [path for path in paths if digest[:8] in replies[path].text]
        assert shown == (["/v1/erasures", "/ui/erasures"] if role == A else [])
        assert table_rows(replies["/ui/erasures"], "Erasures")[0].startswith("A person or track")

    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": key["key"]}
    assert "a person or track" in commands.run("erasures", environment=environment)
    with pytest.raises(ReidloopError, match="admin"):
        Client(str(api.base_url), key["key"]).export_erasures(tmp_path / "list.json")
    assert not (tmp_path / "list.json").exists()
    with pytest.raises(InvalidError, match="admin"):  # as an earlier client would save it
        parse_erasures(
            json.dumps({"format": 1, "erasures": replies["/v1/erasures"].json()["items"]}).encode()
        )


def test_every_reply_that_names_someone_is_logged(api, context, sign_in):
    add_version(context)
    api.put("/v1/galleries/g")
    archive = zipped({"g-person-1/camera/0.jpg": picture()})
    imported = api.post("/v1/galleries/g/imports", content=archive).json()["job"]["id"]
    jobs.work(context, get_job(context, imported))
    learning = start(context, "a")
    jobs.run(jobs.work(context, learning, until="ingest"))
    failed = jobs.work(context, start(context, "b", {"manifest.csv": b"path\n", "b-person-1.jpg": b""}))
    assert failed.error.code == "unusable_upload"

    key = new_key(api, R)
    visitor = sign_in(key)

    def logged_by(path, **headers):
        before = len(entries(api))
        reply = visitor.get(path, headers=using(key) | headers).raise_for_status()
        new = entries(api)[before:]
        assert new or "-person-" not in reply.text or headers, path
        assert {(one["action"], one["key_id"], one["outcome"]) for one in new} <= {
            ("read_ids", key["id"], "ok")
        }
        return "".join(sorted(one["domain"] or one["gallery"] for one in new))

    expected = {
        "/v1/domains": "ab",
        "/v1/domains/a": "a",
        "/v1/jobs": "bg",
        f"/v1/jobs/{imported}": "g",
        f"/v1/jobs/{learning.id}": "",
        "/": "b",
        "/ui/sites": "",
        "/ui/sites/a": "a",
        "/ui/jobs": "",
        "/ui/galleries/g": "",
        f"/ui/jobs/{learning.id}": "a",
        f"/ui/jobs/{imported}": "g",
        f"/ui/jobs/{imported}/receipt": "g",
    }
    assert {path: logged_by(path) for path in expected} == expected

    refresh = {"HX-Request": "true"}
    assert logged_by("/ui/sites/a", **refresh) == ""
    with context.db.write() as session:
        session.execute(update(AuditEntry).values(at=now() - timedelta(minutes=11)))
    assert [logged_by("/ui/sites/a", **refresh) for _ in range(2)] == ["a", ""]

    api.post("/v1/erasures/preview", json={"gallery": "g", "person_id": "g-person-1"}).raise_for_status()
    assert [entries(api)[-1][field] for field in ("action", "gallery")] == ["read_ids", "g"]


@embedded_only
def test_one_filter_finds_everyone_who_saw_images(api, context, sign_in):
    add_version(context)
    api.put("/v1/galleries/g", json={"keep_images": True})
    item = api.post("/v1/galleries/g/items", files={"images": picture()}).json()["items"][0]["id"]
    jobs.run(jobs.work(context, start(context, "a"), until="ingest"))
    photo = {"image": next(iter(footage("a").values()))}

    def call(name, method, path, **more):
        key = new_key(api, A, name)
        sign_in(key).request(method, path, headers=using(key), **more)

    call("crop", "GET", f"/v1/galleries/g/items/{item}/image")
    call("no such crop", "GET", f"/v1/galleries/g/items/{item + 1}/image")
    call("page", "GET", "/ui/galleries/g/items")
    call("list", "GET", "/v1/galleries/g/items")
    call("pictures", "POST", "/v1/erasures/candidates", data={"domain": "a", "pictures": True}, files=photo)
    call("no pictures", "POST", "/v1/erasures/candidates", data={"domain": "a"}, files=photo)

    saw = ["pictures", "page", "crop"]
    environment = {"REIDLOOP_URL": api.base_url, "REIDLOOP_API_KEY": KEY}
    listed = commands.run("audit", "--saw-images", "--json", environment=environment)
    assert [entry["key_name"] for entry in listed] == saw
    rows = table_rows(sign_in().get("/ui/audit?saw_images=true"), "Audit log")
    assert [row.split()[3] for row in rows] == saw
