"""Using and checking the dashboard in a browser."""

import re

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

expect.set_options(timeout=120_000)


def watch(page, url):
    """Gives a list that gathers console errors, uncaught ones, alerts, and requests to anywhere else."""
    faults = []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.removeprefix("blob:").startswith(url) or faults.append(sent.url))
    return faults


def drop(page, zone, *paths):
    """As from a file manager: the browser's own drag events, and no script."""
    zone.scroll_into_view_if_needed()
    box, devtools = zone.bounding_box(), page.context.new_cdp_session(page)
    at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "data": data, **at})


def serious_findings(page):
    """Only the findings leave the page: copying all that axe looked at would cost more than the look."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE_SCRIPT)
    return page.evaluate("""async () => (await axe.run({resultTypes: ["violations"]})).violations
        .filter(({impact}) => ["serious", "critical"].includes(impact))
        .map(({id, nodes}) => [id, nodes.slice(0, 3).map(({html}) => html.slice(0, 200))])""")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, says, button):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(says)
    assert serious_findings(page) == []
    press(dialog, button)


def expect_job(page, state):
    expect(page.get_by_role("status")).to_have_text(re.compile("Succeeded|Failed|Cancelled"))
    assert page.get_by_role("status").inner_text() == state, page.locator("main").inner_text()


def expect_refusal(page, words, status):
    """The browser itself notes every refused request in the console."""
    expect(page.get_by_role("alert").filter(has_text=words)).to_be_visible()
    assert str(status) in page.faults.pop()
