"""The API, the command, the dashboard and the saved page give one account of a memory."""

import html
import re
from dataclasses import asdict, replace
from urllib.parse import quote

from reidloop_services.sites.tables import EvaluationSet, Memory, MemoryItem
from tests.client.test_command import reidloop
from tests.dashboard.test_pages import HOSTILE
from tests.engine.test_audit_summary import HARMLESS, LINKAGE
from tests.support.history import write_history
from tests.support.modes import embedded_only

SITE = f"site 2{HOSTILE}"


@embedded_only
def test_an_earlier_releases_audit_gets_the_same_answers_everywhere(api, context, sign_in, tmp_path):
    write_history(context, 2, 5, HOSTILE)
    stored = asdict(replace(HARMLESS, linkage=replace(LINKAGE, model=92.0)))
    del stored["presence"]
    with context.db.write() as session:
        session.get_one(Memory, "m2").audit = stored
        session.get_one(EvaluationSet, "e2").key = "its own"
        session.add(MemoryItem(memory_id="m2", person_id="Annabel", key="an image"))
        session.add(Memory(domain_id="d2", job_id="job4", style_key="unaudited"))

    summary = api.get(f"/v1/domains/{quote(SITE)}/memory").json()["privacy"]["summary"]
    assert [one["answer"] for one in summary["findings"]] == ["No", "Yes", "Not measured"]
    words = [summary["headline"]]
    for finding in summary["findings"]:
        words += [finding[part] for part in ("question", "answer", "reason")]
        words += [text for figure in finding["figures"] for text in figure.values()]

    visitor, path = sign_in(), tmp_path / "report.html"
    key = api.headers["Authorization"].removeprefix("Bearer ")
    printed = reidloop("domains", "privacy", SITE, "--save", path, URL=api.base_url, API_KEY=key).stdout
    page, saved = visitor.get(f"/ui/sites/{quote(SITE)}/memory").text, path.read_text()
    download = visitor.get(f"/ui/sites/{quote(SITE)}/privacy-report")
    assert re.fullmatch(r"attachment; filename\*=UTF-8''[\w%.-]+", download.headers["content-disposition"])
    for shown in (printed, page, saved, download.text):
        assert [one for one in words if one not in html.unescape(shown)] == []
    assert [re.findall(r'class="notice (\w+)', one) for one in (page, saved)] == [["bad"], ["bad"]]

    assert not re.search(r"<(script|img|link)|src=|href=|url\(", saved)
    kept = dict(re.findall(r'"row">([\w ]+)<br>.*\s*<td>(\d+)<', saved))
    assert (kept["Memory images"], kept["Evaluation images"]) == ("1", "9"), "the other site's do not count"
    assert "Annabel" not in saved
    assert all(part in saved for part in ("or the site deleted", "Never unlearned", "risk is unknown"))

    unaudited = visitor.get(f"/ui/sites/{quote(f'site 1{HOSTILE}')}/memory").text
    assert re.findall(r'class="(?:notice|badge) (\w+)', unaudited) == ["warn"] * 4
    earlier = api.get(f"/v1/domains/{quote(SITE)}/privacy-report", params={"version": 1}).text
    assert all(part in earlier for part in ("The site has no memory.", "risk is high"))
