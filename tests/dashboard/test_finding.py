"""Filters, paging both ways, and what a visit writes to the audit log."""

import html
import re
from datetime import UTC, datetime, timedelta

from sqlalchemy import insert

from reidloop import Client
from reidloop_services.access.tables import AuditEntry
from reidloop_services.galleries.tables import Gallery, GalleryItem
from tests.api.test_access import R, entries, new_key
from tests.dashboard.test_status import change
from tests.support.deployment import KEY
from tests.support.files import picture
from tests.support.learning import add_version
from tests.support.lineage import add_items, add_learned_version
from tests.support.modes import both_modes, embedded_only
from tests.support.pages import images, table_rows

NEW_YEAR = datetime(2020, 1, 1, tzinfo=UTC)


@both_modes
def test_the_audit_log_is_filtered_and_paged_both_ways(api, context, sign_in):
    rows = [
        {"at": NEW_YEAR + timedelta(days=day), "action": "search", "key_name": "k", "role": "admin"}
        | {"target": str(day), "outcome": ("ok", "forbidden", "no_model")[day % 3]}
        | {"domain": "a" if day < 2 else None, "gallery": "g" if day > 5 else None}
        for day in range(8)
    ]
    with context.db.write() as session:
        session.execute(insert(AuditEntry).execution_options(render_nulls=True), rows)
    with Client(str(api.base_url), KEY) as client:
        for filters, days in (
            ({"domain": "a"}, "10"),
            ({"gallery": "g", "outcome": "ok"}, "6"),
            ({"outcome": "not_ok"}, "75421"),
            ({"since": rows[2]["at"], "before": rows[4]["at"]}, "32"),
        ):
            assert "".join(entry["target"] for entry in client.audit(**filters)) == days

    def walk(cursor, way):
        while cursor is not None:
            page = api.get("/v1/audit", params={"limit": 3, "cursor": cursor}).json()
            yield "".join(entry["target"] for entry in page["items"])
            cursor = page[way]

    assert [*walk("", "next")] == ["765", "432", "10"]
    assert [*walk("last", "previous")] == ["210", "543", "76"]
    assert api.get("/v1/audit?cursor=before-x").json()["code"] == "invalid_cursor"
    assert api.get("/v1/audit/export?gallery=%00").status_code == 422
    page = sign_in().get("/ui/audit?since=2020-01-02T00:00&domain=a")
    assert [row[:10] for row in table_rows(page, "Audit log")] == ["2020-01-02"]


@embedded_only
def test_items_are_filtered_and_paged_both_ways(context, sign_in):
    add_learned_version(context, "a")
    ids = add_items(context, "g", *["ann"] * 26, "bea")
    change(context, GalleryItem, GalleryItem.id == ids[3], created_at=NEW_YEAR)
    visitor = sign_in()

    def find(**asked):
        page = visitor.post("/ui/galleries/g/items/find", data=asked).text
        cursors = {text: cursor for cursor, text in re.findall(r'name="cursor" value="(.*?)">(\w+)', page)}
        return [*map(int, re.findall(r"Item (\d+)", page))], cursors

    first, onward = find(person_id="ann")
    second, back = find(person_id="ann", cursor=onward["Next"])
    assert (first, second, [*back]) == (ids[:25], ids[25:26], ["First", "Previous"])
    assert find(person_id="ann", cursor=back["Previous"]) == (first, onward)
    assert find(enrolled_before="2021-01-01T00:00") == ([ids[3]], {})
    assert len(find(enrolled_after="2021-01-01T00:00", cursor="last")[0]) == 25


@both_modes
def test_a_camera_filter_offers_the_gallerys_cameras_and_takes_several(context, sign_in, monkeypatch):
    add_learned_version(context, "a")
    ids, cameras = add_items(context, "g", *"abcd"), ["cam0", "cam0, cam1", "cam1"]
    for item, camera in zip([*ids[:3], *add_items(context, "other", "e")], [*cameras, "far"], strict=True):
        change(context, GalleryItem, GalleryItem.id == item, camera=camera)
    change(context, Gallery, group_people=True)
    visitor = sign_in()

    def offered(page):
        return re.findall(r'type="checkbox" name="camera" value="(.*?)"', visitor.get(page).text)

    for page in ("/ui/search", "/ui/galleries/g/items", "/ui/galleries/g/people"):
        assert offered(page) == cameras, page
    assert offered("/ui/search?gallery=other") == ["far"]
    found = visitor.post("/ui/galleries/g/items/find", data={"camera": ["cam0", "cam1"]})
    assert [*map(int, re.findall(r"Item (\d+)", found.text))] == [ids[0], ids[2]]
    monkeypatch.setattr("reidloop_api.dashboard.pages.galleries.CAMERAS", 2)
    assert "A camera beyond these 2" in visitor.get("/ui/search").text


@embedded_only
def test_an_earlier_ranking_shows_only_what_its_gallery_still_holds(api, context, sign_in):
    add_version(context)
    for name, people in (("g", ("ann", "bea")), ("other", ("cy",))):
        api.put(f"/v1/galleries/{name}")
        for person in people:
            api.post(
                f"/v1/galleries/{name}/items", files={"images": picture()}, data={"person_id": f"{person}-id"}
            )
    visitor = sign_in()
    page = visitor.post("/ui/galleries/g/search", files={"image": picture()})
    ranking = html.unescape(re.search(r'data-ranking="(.*?)"', page.text)[1])
    assert ("ann-id" in page.text, "-id" in ranking) == (True, False)
    api.post("/v1/erasures", json={"gallery": "g", "person_id": "ann-id"}).raise_for_status()

    def shown(gallery):
        again = visitor.post(f"/ui/galleries/{gallery}/search/again", data={"ranking": ranking})
        return re.findall(r"<strong>(\w+-id)", again.raise_for_status().text)

    assert (shown("g"), shown("other")) == (["bea-id"], [])
    assert visitor.post("/ui/galleries/g/search/again", data={"ranking": "{"}).status_code == 422


@embedded_only
def test_a_visit_to_a_memory_is_one_entry_that_names_its_images(api, context, sign_in):
    add_learned_version(context, "a")
    visitor, other, reader = sign_in(), sign_in(), sign_in(new_key(api, R))
    before = len(entries(api))

    def logged():
        return [(entry["action"], entry["domain"], entry["target"]) for entry in entries(api)[before:]]

    shown = images(visitor.get("/ui/sites/a/memory"))
    for address in shown:
        visitor.get(address).raise_for_status()
    first, last = (re.search(r"(\d+)\?", address)[1] for address in shown)
    reader.get("/ui/sites/a/memory").raise_for_status()
    api.get("/v1/domains/a/memory").raise_for_status()
    assert logged() == [("read_memory", "a", f"images {first}-{last}"), *[("read_memory", "a", None)] * 2]

    other.get(shown[0])
    visitor.get(shown[0].partition("?")[0])
    visitor.get(shown[0].replace(f"/{first}?", f"/{last}?"))
    assert logged()[3:] == [("view_image", "a", item) for item in (first, first, last)]


@embedded_only
def test_a_key_for_a_gallery_that_does_not_exist_is_pointed_out(api, sign_in):
    api.put("/v1/galleries/lobby")
    visitor, form = sign_in(), {"name": "desk", "role": "search", "galleries": ["lobby", "loby"]}
    assert "no gallery 'loby'" in visitor.post("/ui/keys", data=form).json()["detail"]
    assert api.post("/v1/keys", json=form).json()["missing_galleries"] == ["loby"]
    assert "There is no loby" in table_rows(visitor.get("/ui/keys"), "Keys")[0]


@embedded_only
def test_the_inventory_lists_what_is_held_and_folds_the_rest_away(api, context, sign_in):
    visitor = sign_in()
    add_learned_version(context, "a")
    counts, page = (
        [one["count"] for one in api.get("/v1/inventory").json()["items"]],
        visitor.get("/ui/inventory"),
    )
    held, absent = (table_rows(page, name) for name in ("Personal data", "Kinds that are not held"))
    assert (len(held), len(absent)) == (sum(map(bool, counts)), counts.count(0))
    assert any(row.startswith("Memory images") for row in held)
