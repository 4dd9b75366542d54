"""The table's rows: what each feature is asked through HTTP, the client, the command and the dashboard."""

import io
import json
import os
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from PIL import Image
from playwright.sync_api import Browser

from benchmarks.interfaces.browser import Dashboard, Fields
from benchmarks.interfaces.installation import GALLERY, SIGHTINGS, Size, camera_name, vectors_of
from benchmarks.search.deployment import HOST, Service
from reidloop.galleries import VectorItem, as_base64
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.data.images import encode_jpeg
from reidloop_engine.drawing.people import drawn_site

Call = Callable[[], object]
OWN, INBOX = f"galleries/{GALLERY}", "galleries/inbox"
POLL_SECONDS, JOB_SECONDS, PAGE = 0.05, 300, 100
UPLOAD_FORM, FILES = "[data-uploads-to]", "[type=file]"


class Feature(NamedTuple):
    name: str
    title: str
    http: Call | None = None
    client: Call | None = None
    command: Call | None = None
    page: Call | None = None
    is_slow: bool = False  # so each interface runs it once, with no warming up


class Stopwatch:
    began = 0.0

    def restart(self) -> None:
        self.began = time.perf_counter()

    def seconds_of(self, call: Call) -> float:
        """A call may restart it, to leave out what it does to get ready."""
        self.restart()
        call()
        return time.perf_counter() - self.began


class Callers:
    """Each waits for the whole answer, and for the end of a job that it starts."""

    def __init__(self, service: Service, key: str, home: Path, browser: Browser) -> None:
        url, self.client, self.watch = f"http://{HOST}:{service.port}", service.admin, Stopwatch()
        headers = {"Authorization": f"Bearer {key}"}
        self._api = httpx.Client(base_url=f"{url}/v1", headers=headers, timeout=JOB_SECONDS)
        self.dashboard = Dashboard(browser.new_page(base_url=url, timezone_id="UTC"))
        self.dashboard.tab.set_default_timeout(1000 * JOB_SECONDS)
        self.dashboard.open(self.client.sign_in_link())
        self.dashboard.wait_for("body.shell")
        self._environment = {
            name: text for name, text in os.environ.items() if not name.startswith("REIDLOOP_")
        }
        self._environment |= {"REIDLOOP_URL": url, "REIDLOOP_API_KEY": key, "REIDLOOP_HOME": str(home)}

    def http(self, path: str, method: str = "GET", **request: Any) -> httpx.Response:
        reply = self._api.request(method, path, **request).raise_for_status()
        if reply.status_code == httpx.codes.ACCEPTED:
            job, deadline = reply.json()["job"], time.monotonic() + JOB_SECONDS
            while job["state"] != "succeeded":
                if job["error"] or time.monotonic() > deadline:
                    raise RuntimeError(job["error"] or "The job does not end.")
                time.sleep(POLL_SECONDS)
                job = self.http(f"jobs/{job['id']}").json()
        return reply

    def pages(self, path: str, **query: Any) -> None:
        while cursor := self.http(path, params=query).json()["next"]:
            query["cursor"] = cursor

    def command(self, *arguments: object) -> None:
        line = [sys.executable, "-m", "reidloop", *map(str, arguments)]
        done = subprocess.run(
            line, env=self._environment, capture_output=True, text=True, timeout=JOB_SECONDS
        )
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)

    def form(self, path: str, form: str, fields: Fields, answer: str | None = None) -> None:
        """From the press of its button to the answer, or else to the end of its job."""
        self.dashboard.open(path)
        self.dashboard.fill(form, fields)
        self.watch.restart()
        self.dashboard.submit(form)
        if answer:
            self.dashboard.wait_for(answer)
        else:
            self.dashboard.wait_for_job()

    def search_page(self, photo: Path) -> None:
        """The page searches as soon as it has the photo."""
        self.dashboard.open(f"/ui/search?gallery={GALLERY}")
        self.watch.restart()
        self.dashboard.tab.set_input_files("[name=image]", photo)
        self.dashboard.wait_for("#matches .tiles")

    def erasure_page(self, person: int) -> None:
        """From the confirmation to the receipt."""
        self.form(f"/ui/{OWN}/people/{person}", "[hx-post$='erasures/ask']", {}, "#erase form")
        self.watch.restart()
        self.dashboard.submit("#erase form")
        self.dashboard.wait_for_job()

    def download(self, path: str, link: str) -> None:
        self.dashboard.open(path)
        self.watch.restart()
        self.dashboard.download(link)


class Inputs:
    """The files that are sent. Each is made when a row first needs it."""

    def __init__(self, size: Size, folder: Path) -> None:
        self.size, self.folder, self._numbers = size, folder, count()

    def new_path(self) -> Path:
        return self.folder / f"file-{next(self._numbers)}"

    def saved(self, content: bytes, suffix: str = ".jpg") -> Path:
        (path := self.new_path().with_suffix(suffix)).write_bytes(content)
        return path

    @cached_property
    def crop(self) -> Path:
        return self.saved(drawn_site(0, 1).read(0))

    def frame(self) -> Path:
        """One drawn person, half as tall as the frame."""
        width, height = self.size.frame
        person = Image.open(self.crop).resize((height // 4, height // 2), Image.Resampling.BICUBIC)
        frame = Image.new("RGB", (width, height), "gray")
        frame.paste(person, (width // 2, height // 3))
        return self.saved(encode_jpeg(frame))

    def archive(self, images: int) -> Path:
        """A site in the `folders` layout, where each person has four images."""
        site = GeneratedSite(0)
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for number in range(images):
                person, camera = divmod(number, 4)
                archive.writestr(f"person-{person}/camera-{camera}/0.jpg", site.photo(person, camera))
        return self.saved(packed.getvalue(), ".zip")


def features(callers: Callers, inputs: Inputs) -> Iterator[Feature]:
    """Those that change the installation come last."""
    for part in (_galleries, _people, _models, _upkeep, _changes, _drift):
        yield from part(callers, inputs)


def _first_page(items: Iterable[object]) -> list[object]:
    return [*islice(items, PAGE)]


def _since(moment: datetime) -> dict[str, Any]:
    return {"[name=captured_after]": f"{moment:%Y-%m-%dT%H:%M}"}


def _galleries(call: Callers, inputs: Inputs) -> Iterator[Feature]:
    client, hour, version = call.client, inputs.size.last_hour, inputs.size.versions
    yield Feature(
        "gallery",
        "Show a gallery",
        partial(call.http, OWN),
        partial(client.gallery, GALLERY),
        partial(call.command, "gallery", "show", GALLERY),
        partial(call.dashboard.open, f"/ui/{OWN}"),
    )
    query = {"captured_after": hour.isoformat()}
    yield Feature(
        "items",
        "List the last hour's items",
        partial(call.http, f"{OWN}/items", params=query),
        lambda: _first_page(client.items(GALLERY, captured_after=hour)),
        partial(call.command, "gallery", "items", GALLERY, "--captured-after", hour.isoformat()),
        partial(call.form, f"/ui/{OWN}/items", "#filters", _since(hour), "#items .tiles"),
    )
    yield Feature(
        "export-vectors",
        "Export a camera's vectors",
        partial(call.pages, f"{OWN}/vectors", camera="camera-1", limit=1000, encoding="base64"),
        lambda: [*client.vectors(GALLERY, camera="camera-1")],
        partial(
            call.command,
            "gallery",
            "export-vectors",
            GALLERY,
            "--camera=camera-1",
            "--out",
            inputs.new_path(),
        ),
    )
    vector = vectors_of(range(1, 2))[0]
    file = inputs.saved(json.dumps(vector.tolist()).encode(), ".json")
    yield Feature(
        "vector",
        "Search by vector",
        partial(
            call.http, f"{OWN}/search", "POST", data={"vector": as_base64(vector), "model_version": version}
        ),
        partial(client.search, GALLERY, vector=vector, model_version=version),
        partial(call.command, "search", GALLERY, "--vector", file, "--model-version", version),
    )
    for name, image in (("crop", inputs.crop), ("frame", inputs.frame())):
        files = {"image": image.read_bytes()}
        yield Feature(
            name,
            f"Search by {name}",
            partial(call.http, f"{OWN}/search", "POST", files=files),
            partial(client.search, GALLERY, image),
            partial(call.command, "search", GALLERY, image),
            partial(call.search_page, image),
        )


def _people(call: Callers, inputs: Inputs) -> Iterator[Feature]:
    client, hour, person = call.client, inputs.size.last_hour, inputs.size.items // SIGHTINGS
    query = {"captured_after": hour.isoformat(), "camera": "camera-1"}
    ticked = {"[value=camera-1]": True}
    yield Feature(
        "count",
        "Count a camera's people in an hour",
        partial(call.http, f"{OWN}/people", params=query | {"limit": 1}),
        partial(client.count_people, GALLERY, captured_after=hour, camera="camera-1"),
        partial(
            call.command,
            "people",
            "count",
            GALLERY,
            "--captured-after",
            hour.isoformat(),
            "--camera=camera-1",
        ),
        partial(call.form, f"/ui/{OWN}/people", "#filters", _since(hour) | ticked, "#people .facts"),
    )
    yield Feature(
        "timeline",
        "A person's timeline",
        partial(call.http, f"{OWN}/people/{person}"),
        partial(client.person, GALLERY, person),
        partial(call.command, "people", "show", GALLERY, person),
        partial(call.dashboard.open, f"/ui/{OWN}/people/{person}"),
    )


def _models(call: Callers, inputs: Inputs) -> Iterator[Feature]:
    client, live, file = call.client, inputs.size.versions, inputs.new_path()
    yield Feature(
        "compare",
        "Compare two versions",
        partial(call.http, f"models/1/comparisons/{live}"),
        partial(client.compare, 1, live),
        partial(call.command, "models", "compare", 1, live),
        partial(call.dashboard.open, f"/ui/compare?first=1&second={live}"),
    )
    yield Feature(
        "export",
        "Export a version to ONNX",
        partial(call.http, f"models/{live}/export", params={"format": "onnx"}),
        partial(client.export, live, file, format="onnx"),
        partial(call.command, "export", live, "--format=onnx", "--output", file),
        partial(call.download, f"/ui/models/{live}", "[href$='format=onnx']"),
    )


def _upkeep(call: Callers, inputs: Inputs) -> Iterator[Feature]:
    client, file = call.client, inputs.new_path()
    yield Feature(
        "overview",
        "Overview, or `/metrics`",
        partial(call.http, "../metrics"),
        page=partial(call.dashboard.open, "/"),
    )
    yield Feature(
        "inventory",
        "The inventory",
        partial(call.http, "inventory"),
        lambda: [*client.inventory()],
        partial(call.command, "inventory"),
        partial(call.dashboard.open, "/ui/inventory"),
    )
    yield Feature(
        "audit-export",
        "Export the audit log",
        partial(call.http, "audit/export"),
        partial(client.export_audit, file),
        partial(call.command, "audit", "--csv", file),
        partial(call.download, "/ui/audit", "[href*='audit/export']"),
        is_slow=True,
    )
    yield Feature("doctor", "`doctor`", command=partial(call.command, "doctor"), is_slow=True)
    yield Feature(
        "backup", "Back up", command=partial(call.command, "backup", inputs.new_path()), is_slow=True
    )


def _changes(call: Callers, inputs: Inputs) -> Iterator[Feature]:
    client, size = call.client, inputs.size
    names = (f"new-{time.time_ns()}" for _ in count())

    def new_gallery() -> str:
        """An import leaves out what its gallery has."""
        return client.put_gallery(next(names))["name"]

    client.put_gallery("inbox")
    crops = [GeneratedSite(0).photo(person) for person in range(size.embedded_images)]
    paths, files = [*map(inputs.saved, crops)], [("images", crop) for crop in crops]
    yield Feature(
        "enrol",
        "Enrol crops",
        partial(call.http, f"{INBOX}/items", "POST", files=files),
        partial(client.enrol, "inbox", paths),
        partial(call.command, "gallery", "enrol", "inbox", *paths),
        partial(call.form, f"/ui/{INBOX}", "[hx-target='#enrolled']", {FILES: paths}, "#enrolled .done"),
    )
    vectors = vectors_of(range(size.enrolled_vectors // SIGHTINGS))
    items, packed = (
        [VectorItem(vector=one) for one in vectors],
        [{"vector": as_base64(one)} for one in vectors],
    )
    lines = inputs.saved("\n".join(map(json.dumps, packed)).encode(), ".jsonl")
    body = {"model_version": size.versions, "items": packed}
    yield Feature(
        "enrol-vectors",
        "Enrol vectors",
        lambda: call.http(f"galleries/{new_gallery()}/vectors", "POST", json=body),
        lambda: client.enrol_vectors(new_gallery(), items, model_version=size.versions),
        lambda: call.command(
            "gallery", "enrol-vectors", new_gallery(), lines, "--model-version", size.versions
        ),
        is_slow=True,
    )
    few = inputs.archive(size.embedded_images)
    yield Feature(
        "import",
        "Import crops",
        lambda: call.http(f"galleries/{new_gallery()}/imports", "POST", content=few.read_bytes()),
        lambda: client.wait(client.import_gallery(new_gallery(), few), timeout=JOB_SECONDS),
        lambda: call.command("gallery", "import", new_gallery(), few, "--wait"),
        lambda: call.form(f"/ui/galleries/{new_gallery()}", UPLOAD_FORM, {FILES: [few]}),
        is_slow=True,
    )
    people = (one["id"] for one in client.people(GALLERY))

    def someone() -> dict[str, Any]:
        return {"gallery": GALLERY, "grouped_people": [next(people)]}

    yield Feature(
        "erase",
        "Erase a person",
        lambda: call.http("erasures", "POST", json=someone()),
        lambda: client.wait(client.erase(**someone()), timeout=JOB_SECONDS),
        lambda: call.command("people", "erase", GALLERY, next(people), "--yes"),
        lambda: call.erasure_page(next(people)),
    )
    site = inputs.archive(size.uploaded_images)
    deferred: dict[str, Any] = {FILES: [site], "[name=defer]": True}
    yield Feature(
        "upload",
        "Upload and ingest a site",
        lambda: call.http(f"domains?name={next(names)}&defer=true", "POST", content=site.read_bytes()),
        lambda: client.wait(client.upload(site, next(names), defer=True), timeout=JOB_SECONDS),
        lambda: call.command("upload", site, "--name", next(names), "--defer", "--wait"),
        lambda: call.form("/ui/sites", UPLOAD_FORM, deferred | {"[name=name]": next(names)}),
        is_slow=True,
    )


def _drift(call: Callers, inputs: Inputs) -> Iterator[Feature]:
    """It comes last, since its new items keep the workers busy for a while."""
    client, hour, version = call.client, inputs.size.last_hour, inputs.size.versions
    arriving = vectors_of(range(inputs.size.cameras))[::SIGHTINGS]
    arrivals = [
        VectorItem(vector=one, camera=camera_name(number), captured_at=hour)
        for number, one in enumerate(arriving)
    ]

    def in_use(way: Callable[..., object], *arguments: object) -> Call:
        """Each camera has just sent an item, so the worker's last verdicts are not the whole answer."""

        def after_arrivals() -> None:
            client.enrol_vectors(GALLERY, arrivals, model_version=version)
            call.watch.restart()
            way(*arguments)

        return after_arrivals

    yield Feature(
        "cameras",
        "Cameras' drift, as items arrive",
        in_use(call.http, f"{OWN}/cameras"),
        in_use(client.cameras, GALLERY),
        in_use(call.command, "gallery", "cameras", GALLERY),
        in_use(call.dashboard.open, f"/ui/{OWN}"),
        is_slow=True,
    )
