"""Cutting footage on this machine, for `crops` and `check`."""

import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from reidloop_engine.data.archives import Files, open_source
from reidloop_engine.data.ingest import ingest
from reidloop_engine.data.listing import Listing, Report, is_video
from reidloop_engine.errors import DataError
from reidloop_engine.video.cutting import LazyDetector, Save, add_findings, cut_footage
from reidloop_engine.video.recordings import Footage, Recording, find_footage, open_paths


def cut_into(out: Path, sources: Sequence[Path], camera: str | None, **reading: Any) -> Listing:
    with open_paths(sources) as files:
        footage = find_footage(files, "video", camera=camera, **reading)
        assert footage  # the layout is named
        return _cut(footage, files, partial(_save, out))


def report_on(path: Path, train: bool = True, **reading: Any) -> Report:
    with ExitStack() as stack:
        try:
            alone = path.is_file() and is_video(path.name)
            files = stack.enter_context(open_paths([path]) if alone else open_source(path))
            footage = find_footage(files, **reading)
        except DataError as error:
            return Report(errors=[str(error)])
        if footage is None:
            with ingest(files, train=train, **reading) as site:
                return site.report
        crops = stack.enter_context(tempfile.TemporaryFile())
        with zipfile.ZipFile(crops, "w") as archive:
            findings = _cut(footage, files, archive.writestr)
        crops.seek(0)
        report = stack.enter_context(ingest(crops, train=train)).report
        add_findings(report, findings)
        return report


def _cut(footage: Footage, files: Files, save: Save) -> Listing:
    from reidloop_services.core.settings import load_settings  # checking crops should not wait for it

    console = Console(stderr=True)
    name = TextColumn("{task.description}", markup=False)
    columns = (name, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        task = bars.add_task("", total=len(footage.recordings))
        before = {one.path: done for done, one in enumerate(footage.recordings)}

        def draw(recording: Recording, share: float) -> None:
            bars.update(task, description=recording.path, completed=before[recording.path] + share)

        choice = load_settings().detector_choice
        return cut_footage(footage, files, LazyDetector(choice), save, draw, choice.megapixels)


def _save(out: Path, path: str, content: bytes) -> None:
    (out / path).parent.mkdir(parents=True, exist_ok=True)
    (out / path).write_bytes(content)
