"""Running pieces until the time is up. Each is a process, which its benchmark's cache lets go on later."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.gpu.kit import REPOSITORY, import_path

FORMAT = 1
CORES_PER_JOB = 4
LOG_LINES = 25
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Piece:
    name: str
    arguments: Sequence[str]  # of `python -m`; what it prints is its result
    needs: Sequence[Path] = ()
    alone: bool = False  # it is timed, so nothing shares the card
    vital: bool = False  # it runs in every call, and nothing else does if it fails


@dataclass
class Result:
    state: str = "not begun"
    seconds: float = 0  # over all calls
    text: str = ""


class Started:
    def __init__(self, piece: Piece, folder: Path, work: Path, threads: int) -> None:
        self.piece, self.began = piece, time.monotonic()
        self.output, self.log = (work / "logs" / f"{piece.name}.{suffix}" for suffix in ("out", "log"))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [*import_path(folder), os.environ.get("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads)),
        }
        with self.output.open("w") as output, self.log.open("w") as log:
            command = [sys.executable, "-m", *piece.arguments]
            self.process = subprocess.Popen(
                command, cwd=REPOSITORY, env=environment, stdout=output, stderr=log
            )

    def end(self, result: Result) -> None:
        """It stops the process if that still runs. Training has saved its state shortly before."""
        status = self.process.poll()
        self.process.kill()
        self.process.wait()
        result.state = "stopped" if status is None else "failed" if status else "done"
        result.seconds += time.monotonic() - self.began
        result.text = self.output.read_text(errors="replace").strip()
        if result.state != "done":
            lines = [*result.text.splitlines(), *self.log.read_text(errors="replace").splitlines()]
            result.text = "\n".join(["```", *lines[-LOG_LINES:], "```"]) if lines else ""


def run(
    pieces: Sequence[Piece], folder: Path, work: Path, only: Sequence[str], seconds: float, jobs: int | None
) -> bool:
    """Whether no piece failed. One that failed or was stopped runs again in the next call."""
    deadline, cores = time.monotonic() + seconds, len(os.sched_getaffinity(0))
    jobs = max(1, jobs or cores // CORES_PER_JOB)
    if unknown := set(only) - {piece.name for piece in pieces}:
        names = ", ".join(piece.name for piece in pieces)
        raise SystemExit(f"There is no piece named {min(unknown)!r}. Choose from: {names}.")
    (work / "logs").mkdir(parents=True, exist_ok=True)
    results = {piece.name: Result() for piece in pieces} | _load(work)
    waiting, running, failed = list[Piece](), list[Started](), False
    for piece in pieces:
        if piece.vital or (results[piece.name].state != "done" and (piece.name in only or not only)):
            if missing := [path for path in piece.needs if not path.exists()]:
                results[piece.name].state = f"waits for {missing[0].relative_to(folder)}"
            else:
                waiting.append(piece)

    def end(started: Started) -> Result:
        running.remove(started)
        started.end(result := results[started.piece.name])
        _save(work, results)
        print(f"{started.piece.name}: {result.state}", file=sys.stderr, flush=True)
        return result

    def may_start(piece: Piece) -> bool:
        return not running or not (piece.alone or running[0].piece.alone or len(running) >= jobs)

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            while (waiting or running) and time.monotonic() < deadline:
                while waiting and may_start(waiting[0]):
                    piece = waiting.pop(0)
                    running.append(
                        Started(piece, folder, work, cores if piece.alone else max(1, cores // jobs))
                    )
                time.sleep(POLL_SECONDS)
                for started in [one for one in running if one.process.poll() is not None]:
                    if end(started).state == "failed":
                        failed, waiting = True, [] if started.piece.vital else waiting
    finally:
        for started in running[:]:
            end(started)
        signal.signal(signal.SIGTERM, before)
    print(_save(work, results))
    return not failed


def _load(work: Path) -> dict[str, Result]:
    if not (path := work / "results.json").exists():
        return {}
    stored = json.loads(path.read_text())
    if stored["format"] > FORMAT:
        raise SystemExit(f"{path} has format {stored['format']}. Run the code that wrote it.")
    return {name: Result(**fields) for name, fields in stored["pieces"].items()}


def _save(work: Path, results: dict[str, Result]) -> str:
    """Gives the report."""
    stored = {"format": FORMAT, "pieces": {name: asdict(result) for name, result in results.items()}}
    (work / "results.part").write_text(json.dumps(stored, indent=2))
    (work / "results.part").rename(work / "results.json")
    sections = [f"## {name}\n\n{one.text}\n" for name, one in results.items() if one.text]
    rows = [f"| {name} | {one.state} | {one.seconds:.0f} |" for name, one in results.items()]
    report = "\n".join([*sections, "| Piece | State | Seconds |", "|---|---|--:|", *rows])
    (work / "report.md").write_text(report + "\n")
    return report
