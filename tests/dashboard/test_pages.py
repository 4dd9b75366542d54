"""What the pages hold, and what their forms do."""

import html
import json
import re
import threading
import tracemalloc
from datetime import timedelta
from urllib.parse import quote

import pytest
from sqlalchemy import event, update

from reidloop_services.core.db.base import now
from reidloop_services.galleries.tables import GalleryItem
from reidloop_services.jobs.tables import Job
from tests.api.test_access import entries
from tests.dashboard.test_status import change
from tests.support.deployment import stored_keys, wipe
from tests.support.files import person_folders, picture, zipped
from tests.support.history import write_history
from tests.support.learning import add_version
from tests.support.modes import both_modes, embedded_only

HOSTILE = "<script>'\"?#%41&{gallery}"


def pages(sites, text=""):
    site, gallery = (quote(f"{kind} {sites}{text}") for kind in ("site", "gallery"))
    lists = ("sites", "jobs", "models", "galleries", "search", "inventory", "erasures", "audit", "keys")
    details = (
        f"sites/{site}",
        f"sites/{site}/memory",
        "jobs/job1",
        f"models/{sites}",
        f"galleries/{gallery}",
    )
    return ["/", *(f"/ui/{page}" for page in (*lists, *details, f"compare?first=1&second={sites}"))]


def links(page):
    return [html.unescape(link) for link in re.findall(r'<a [^>]*?href="([^"]*)"', page)]


@pytest.mark.slow
def test_pages_take_no_more_queries_with_50_sites_and_10000_jobs_than_with_two(context, sign_in, request):
    statements, counts = [], []

    @event.listens_for(context.db.engine, "before_cursor_execute")
    def note(_connection, _cursor, statement, *_):
        if threading.current_thread().name.startswith("AnyIO"):  # a request's, and no background chore's
            statements.append(statement)

    request.addfinalizer(lambda: event.remove(context.db.engine, "before_cursor_execute", note))
    for sites, jobs in ((2, 5), (50, 10_000)):  # five, for a job in each state
        wipe(context)
        write_history(context, sites, jobs)
        visitor, taken = sign_in(), []
        for page in pages(sites):
            statements.clear()
            rows = visitor.get(page).raise_for_status().text.count("<tr")
            assert statements
            taken.append(len(statements))
            assert rows < 60 or page.startswith(("/ui/models/", "/ui/compare")), page  # these have every site
        counts.append(taken)
    assert not [(page, few, many) for page, few, many in zip(pages(50), *counts, strict=True) if many > few]

    first = visitor.get("/ui/sites").text
    rest = visitor.get(f"/ui/sites{links(first)[-2]}").text
    assert re.findall(r">site (\d+)<", first + rest) == [str(number) for number in range(1, 51)]


@embedded_only
def test_users_text_stays_text_and_every_link_leads_somewhere(context, sign_in):
    write_history(context, 2, 5, HOSTILE)
    visitor, found = sign_in(), set()
    for page in pages(2, HOSTILE):
        text = visitor.get(page).raise_for_status().text
        assert "<script>" not in text, page
        found |= {link.partition("#")[0] for link in links(text) if link.startswith("/")}
    assert f"/ui/sites/{quote(f'site 2{HOSTILE}')}/memory" in found
    for link in found - {link for link in found if "/export" in link}:
        assert visitor.get(link).status_code == 200, link
    change(context, Job, state="succeeded")  # these rows lack the stages that an erasure would rewind
    asked = visitor.post("/ui/erasures/ask", data={"domain": f"site 2{HOSTILE}", "person_id": HOSTILE}).text
    assert ("<script>" in asked, "2 memory images" in asked) == (False, True)


@embedded_only
def test_scores_are_drawn_along_the_live_lineage(context, sign_in):
    write_history(context, 3, 3)
    page = sign_in().get("/ui/models").text
    assert json.loads(re.search(r"data-chart='(.*?)'", page)[1])["series"] == [
        ["site 1", [[1, 90], [2, 89.5], [3, 89]]],
        ["site 2", [[2, 90], [3, 89.5]]],
        ["site 3", [[3, 90]]],
    ]
    assert re.findall(r'shade-(\d)">([\d.]+)', page)[:3] == [("7", "90.0"), ("4", "89.5"), ("0", "89.0")]


@embedded_only
def test_an_empty_service_says_what_to_do_and_needs_no_other_host(api, sign_in):
    visitor = sign_in()
    for page in (
        "/",
        *(f"/ui/{name}" for name in ("sites", "jobs", "models", "search", "galleries", "keys")),
    ):
        assert 'class="empty"' in visitor.get(page).text, page
    assert "reidloop worker --queues gpu,cpu,control" in visitor.get("/").text
    for page in ("/", "/ui/sign-in", "/docs"):
        assets = re.findall(r'<(?:script|link|img)[^>]* (?:src|href)="(.*?)"', visitor.get(page).text)
        assert len(assets) >= 3
        assert all(asset.startswith("/ui/static/") and api.get(asset).is_success for asset in assets), assets
    assert "immutable" in api.get(assets[0]).headers["Cache-Control"]
    of_another_release = api.get("/ui/static/0123456789ab/logo.svg")
    assert (of_another_release.status_code, of_another_release.headers["Cache-Control"]) == (200, "no-store")


@embedded_only
def test_an_archive_is_refused_before_it_is_sent_or_else_streams(api, context, sign_in):
    visitor = sign_in()
    assert visitor.get("/ui/uploads?name=a").status_code == 204
    assert not stored_keys(context)

    size, chunk = 96 * 2**20, bytes(2**20)
    tracemalloc.start()
    try:
        reply = visitor.post("/ui/uploads?name=a", content=(chunk for _ in range(size // len(chunk))))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [found.size for found in context.store.list("domains/")] == [size]
    assert peak < size / 4
    [upload] = entries(api, action="upload")
    assert (upload["domain"], reply.headers["hx-redirect"]) == ("a", f"/ui/jobs/{upload['job_id']}")

    for query, named in (("name=a", "is taken"), ("name=b&recipe=none", "no recipe"), ("train=x", "Name: ")):
        assert named in visitor.get(f"/ui/uploads?{query}", headers={"HX-Request": "true"}).json()["detail"]


@both_modes
def test_what_deletes_says_how_much_and_waits_for_its_confirmation(api, context, sign_in):
    add_version(context)
    visitor, gallery = sign_in(), "/ui/galleries/g"
    visitor.post("/ui/galleries", data={"name": "g", "keep_images": "true", "retention_days": "30"})
    visitor.post(f"{gallery}/items", files=[("images", picture(seed)) for seed in range(3)])
    api.post("/v1/domains?name=g", content=zipped(person_folders()))
    with context.db.write() as session:
        first = GalleryItem.id == session.query(GalleryItem.id).limit(1).scalar()
        session.execute(update(GalleryItem).where(first).values(created_at=now() - timedelta(days=2)))
    stored = stored_keys(context)

    assert visitor.post("/ui/galleries", data={"name": "g"}).status_code == 409
    shown = {"shown_keep_images": "true", "shown_retention_days": "30"}
    asked = visitor.post(f"{gallery}/options/ask", data=shown | {"retention_days": "1"}).text
    assert ("3 kept images" in asked, "1 item older" in asked) == (True, True)
    for path in (f"{gallery}/delete", "/ui/sites/g/delete"):
        assert visitor.post(path, data={"confirmation": "G"}).json()["code"] == "not_confirmed"
    before = api.get("/v1/galleries/g").json()
    assert (before["keep_images"], before["retention_days"], stored_keys(context)) == (True, 30, stored)

    visitor.post(f"{gallery}/options", data=shown)
    after = api.get("/v1/galleries/g").json()
    assert (after["keep_images"], after["retention_days"], after["item_count"]) == (False, None, 3)
    for path in (f"{gallery}/delete", "/ui/sites/g/delete"):
        visitor.post(path, data={"confirmation": "g"}).raise_for_status()
    assert visitor.post(f"{gallery}/options").status_code == 404
    assert [api.get(f"/v1/{kind}").json()["items"] for kind in ("galleries", "domains")] == [[], []]


@embedded_only
def test_a_browser_gets_a_page_wherever_it_strays(api, sign_in, monkeypatch):
    visitor = sign_in()
    visitor.headers["Accept"], visitor.follow_redirects = "text/html,*/*", True
    for path, page in (("/ui", "/"), ("/ui/", "/"), ("/sites", "/ui/sites"), ("/ui/sites/", "/ui/sites")):
        assert visitor.get(path).raise_for_status().url.path == page
    monkeypatch.setattr("reidloop_api.dashboard.pages.access.list_keys", lambda *_: 1 / 0)
    strays = {"/nothing": 404, "/ui/no/thing": 404, "/ui/sign-out": 404, "/ui/models/x": 422, "/ui/keys": 500}
    for path, status in strays.items():
        reply = visitor.get(path)
        assert (reply.status_code, "Go back to the" in reply.text) == (status, True), path
    assert api.get("/nothing").json()["code"] == "not_found"
