"""The dashboard in a real Chromium, used as a person uses it."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
REFUSAL = ".problem:not(:empty)"

Fields = Mapping[str, str | bool | Sequence[Path]]  # by selector: a text, a tick, or files


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "This needs Chromium on PATH. On Debian: apt-get install chromium"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=FLAGS) as browser,
    ):
        yield browser


class Dashboard:
    """One tab, which is signed in."""

    def __init__(self, tab: Page) -> None:
        self.tab = tab

    def open(self, path: str) -> None:
        """It returns once the page has loaded, with its scripts and images."""
        reply = self.tab.goto(path)
        if not (reply and reply.ok):
            raise RuntimeError(self.tab.inner_text("body"))

    def fill(self, form: str, fields: Fields) -> None:
        self.tab.eval_on_selector_all(f"{form} details", "all => all.forEach(one => one.open = true)")
        for selector, value in fields.items():
            field = self.tab.locator(f"{form} {selector}").first
            if isinstance(value, bool):
                field.set_checked(value)
            elif isinstance(value, str):
                field.fill(value)
            else:
                field.set_input_files(value)

    def submit(self, form: str) -> None:
        self.tab.eval_on_selector(form, "form => form.requestSubmit()")

    def wait_for(self, selector: str) -> None:
        """It looks at every frame that is drawn. A locator would pause for up to half a second."""
        self.tab.wait_for_function("css => document.querySelector(css)", arg=f"{selector}, {REFUSAL}")
        if refusals := self.tab.locator(REFUSAL).all_inner_texts():
            raise RuntimeError(refusals[0])

    def wait_for_job(self) -> None:
        ended = "() => /Succeeded|Failed/.test(document.querySelector('#state')?.textContent)"
        self.tab.wait_for_function(f"css => ({ended})() || document.querySelector(css)", arg=REFUSAL)
        if self.tab.locator("#state").all_inner_texts() != ["Succeeded"]:
            raise RuntimeError(self.tab.inner_text("main"))

    def download(self, link: str) -> None:
        with self.tab.expect_download() as download:
            self.tab.eval_on_selector(link, "link => link.click()")
        download.value.path()
        download.value.delete()
