"""The command for a borrowed GPU: its parts, its pieces, and going on after a stop."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from benchmarks.gpu import kit
from benchmarks.gpu.pieces import Plan
from benchmarks.gpu.running import Piece, run
from benchmarks.lifelong import load_recipe
from tests.support.files import write_folder, zipped

PART_BYTES = 20_000
FILES = {
    "wheels/extra-1-py3-none-any.whl": zipped({"extra.py": b"print('from the wheel')"}),
    "weights/a/b.safetensors": np.random.default_rng(0).bytes(40_000),
    "archives/empty.zip": b"",
    "archives/site.zip": np.random.default_rng(1).bytes(10_000),
}


@pytest.fixture
def parts(tmp_path):
    source = write_folder(FILES, tmp_path / "source")
    return kit.split({name: source / name for name in FILES}, tmp_path / "packed", PART_BYTES)


def arrive(tmp_path, *parts):
    """Each transfer takes the place of the one before."""
    shutil.rmtree(tmp_path / "arrived", ignore_errors=True)
    write_folder({part.name: part.read_bytes() for part in parts}, tmp_path / "arrived")
    return kit.join(tmp_path / "arrived", tmp_path / "joined")


def test_parts_keep_to_their_size_and_are_joined_as_they_arrive(parts, tmp_path):
    joined = tmp_path / "joined"
    assert (len(parts), max(part.stat().st_size for part in parts) <= PART_BYTES) == (4, True)
    assert arrive(tmp_path, parts[0], parts[3]) == ["part-002.zip", "part-003.zip"]
    assert ((joined / "site/extra.py").exists(), (joined / "weights").exists()) == (True, False)
    assert arrive(tmp_path, *parts[1:3]) == []
    assert {name: (joined / name).read_bytes() for name in FILES} == FILES
    written = (joined / "archives/site.zip").stat()
    arrive(tmp_path, *parts)
    assert (joined / "archives/site.zip").stat().st_ino == written.st_ino, "so the cache stays valid"


def test_a_damaged_part_is_named_and_not_kept(parts, tmp_path):
    content = bytearray(parts[1].read_bytes())
    content[len(content) // 2] ^= 1
    parts[1].write_bytes(content)
    assert zipfile.is_zipfile(parts[1])
    with pytest.raises(SystemExit, match=r"part-002\.zip is damaged"):
        arrive(tmp_path, *parts)
    assert arrive(tmp_path, parts[0], *parts[2:]) == ["part-002.zip"]


def test_a_later_call_runs_only_what_is_not_done(tmp_path):
    scripts = {
        "counts": "open(__file__ + '.runs', 'a').write('x'); print('a figure')",
        "fails": "raise SystemExit('the cause')",
        "slow": "import os, signal\n"
        "if not os.path.exists(__file__ + '.began'):\n"
        "    open(__file__ + '.began', 'w'); os.kill(os.getppid(), signal.SIGTERM); signal.pause()",
    }
    write_folder({f"site/{name}.py": code.encode() for name, code in scripts.items()}, tmp_path)
    pieces = [*(Piece(name, [name]) for name in scripts), Piece("late", ["this"], [tmp_path / "late.zip"])]

    def states(seconds=600):
        succeeded = run(pieces, tmp_path, tmp_path / "work", [], seconds, jobs=1)
        stored = json.loads((tmp_path / "work/results.json").read_text())["pieces"]
        return succeeded, [result["state"] for result in stored.values()]

    assert states(seconds=0) == (True, ["not begun"] * 3 + ["waits for late.zip"])
    assert states() == (False, ["done", "failed", "stopped", "waits for late.zip"])
    (tmp_path / "late.zip").touch()
    assert states() == (False, ["done", "failed", "done", "done"])
    assert (tmp_path / "site/counts.py.runs").read_text() == "x"
    report = (tmp_path / "work/report.md").read_text()
    assert ("## counts\n\na figure" in report, "the cause" in report) == (True, True)


def test_nothing_runs_on_a_machine_that_fails_its_check(tmp_path):
    pieces = [Piece("machine", ["no_such_module"], alone=True, vital=True), Piece("next", ["this"])]
    assert not run(pieces, tmp_path, tmp_path, [], 600, jobs=2)
    assert "| next | not begun |" in (tmp_path / "report.md").read_text()


def test_the_real_pieces_have_whole_schedules_and_the_papers_size(tmp_path):
    settings = {
        piece.name: [one.removeprefix("--set=") for one in piece.arguments if one.startswith("--set=")]
        for piece in Plan(tmp_path, tiny=False).pieces()
    }
    assert settings["default"] == settings["accurate"] == []
    for name in ("stages-paper", "pr2r", "dex", "pr2r-long", "dex-long"):
        network = load_recipe("paper-small", settings[name]).network
        assert (network.height, network.width) == (128, 64)


def test_the_pieces_load_none_of_the_services():
    """They would bring twenty more wheels to carry."""
    modules = "benchmarks.gpu.checks, benchmarks.trials, benchmarks.speed.__main__"
    code = f"import sys, {modules}; print('reidloop_services' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=kit.REPOSITORY, text=True) == "False\n"
