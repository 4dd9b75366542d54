"""Pages name things as their forms and the manual do."""

import ast
import re
from pathlib import Path

import pytest

import reidloop_engine.data
import reidloop_services
from reidloop_api.dashboard.wording import LABELS, label, worded
from reidloop_services.galleries.schemas import GalleryOptions
from reidloop_services.imports.job import ImportOptions
from reidloop_services.sites.schemas import UpdateOptions
from tests.support.files import person_folders, picture, zipped
from tests.support.ingesting import site_of
from tests.support.jobs import accept, work
from tests.support.learning import add_version
from tests.support.modes import embedded_only
from tests.support.pages import words

OPTIONS = {*LABELS, *UpdateOptions.model_fields, *GalleryOptions.model_fields, *ImportOptions.model_fields}
MARKED, BARE = "|".join(OPTIONS), "|".join(name for name in OPTIONS - {"captured_at"} if "_" in name)
API_NAME = re.compile(rf"`({MARKED})[`=]|\b({BARE})\b|\b(a|no|[Tt]he) domain\b|\(`?--")
NO_PAGE_REACHES = {"backups", "transfers.py", "db", "inputs.py"}


def messages(path):
    """Its sentences, without docstrings and the descriptions of the API's fields."""
    nodes = [*ast.walk(ast.parse(path.read_text()))]
    unseen = {one.value for one in nodes if isinstance(one, ast.Expr)}
    unseen |= {part for one in nodes if getattr(one, "arg", "") == "description" for part in ast.walk(one)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr) and node not in unseen:
            unseen.update(node.values)
            yield "".join(part.value if isinstance(part, ast.Constant) else "1" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in unseen:
            yield node.value


def test_no_message_that_a_page_may_show_has_an_options_api_name():
    roots = [Path(package.__file__).parent for package in (reidloop_services, reidloop_engine.data)]
    paths = [
        path
        for root in roots
        for path in root.rglob("*.py")
        if NO_PAGE_REACHES.isdisjoint(path.relative_to(root).parts)
    ]
    sentences = [text for path in paths for text in messages(path) if text.count(" ") > 2]
    assert any(map(API_NAME.search, sentences)), "programs still get the names"
    assert [text for text in map(worded, sentences) if API_NAME.search(text)] == []


@pytest.mark.parametrize(
    "message",
    [
        "There is no gallery 'keep_images'. Check the name.",
        'The site "ann\'s `defer`" has no link.',
        "footage/unknown_id/1.jpg and keep_images.png are cut short.",
        "Run `reidloop update a --defer --wait`, or set train.steps=5.",
    ],
)
def test_users_text_commands_and_recipe_fields_stay(message):
    assert worded(message) == message


def test_a_reports_columns_cameras_and_people_keep_their_names():
    files = person_folders()
    rows = [f"{path},{path.split('/')[0]},{path.split('/')[1]}," for path in files]
    files["key_id 1.jpg"] = picture(100, (320, 180))
    lines = ["path,person_id,camera,item_id", *rows, "key_id 1.jpg,unknown_id,query_camera,"]
    warnings = site_of(files | {"manifest.csv": "\n".join(lines).encode()}).report.warnings
    said = " ".join(map(worded, warnings))
    names = ["item_id", "key_id 1.jpg", "unknown_id", "query_camera"]
    assert [name for name in names if name in said] == names


@embedded_only
def test_a_page_says_it_in_words_and_the_api_by_name(api, context, sign_in):
    add_version(context)
    api.put("/v1/galleries/g")
    visitor, address = sign_in(), "?name=a&defer=true&train=false"
    assert "`defer`" in api.post(f"/v1/domains{address}", content=zipped(person_folders())).json()["detail"]
    for reply, said in (
        (
            visitor.post(f"/ui/uploads{address}"),
            "“Defer” prepares an upload for learning, so it cannot go with",
        ),
        (visitor.post("/ui/galleries/g/people/find"), "Turn “Group the items into people” on"),
        (visitor.post("/ui/galleries/g/search", data={"k": 0}), "Results: It should be greater"),
        (visitor.post("/ui/erasures/ask", data={"gallery": "g"}), "Give a person id"),
    ):
        assert said in reply.json()["detail"]
    job = accept(
        context,
        "b",
        person_folders() | {path.replace("p0", "-1"): one for path, one in person_folders(1).items()},
    )
    work(context, job, until="style")
    assert "set “Id that means unknown” to it." in words(visitor.get(f"/ui/jobs/{job.id}"))
    assert label("domain_not_found") == "Site not found"
