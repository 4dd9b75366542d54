"""The manual's examples, run as they are written."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from reidloop.sites import read_recipe
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.recipes import named
from reidloop_services.models.recipes import override
from tests.support.commands import run
from tests.support.deployment import KEY
from tests.support.files import read_folder, saved, write_folder, zipped
from tests.support.learning import RECIPE
from tests.support.scenes import RIGHT, scene
from tests.support.video import Scene

ROOT = Path(__file__).parents[2]
RECORDINGS = ("ch01_20260301_143000", "ch02_20260301_143000")
on_a_service = pytest.mark.parametrize("learned", ["embedded"], indirect=True)


def example(page, words):
    (found,) = (
        block for block in re.findall(r"```\w+\n(.*?)```", (ROOT / page).read_text(), re.S) if words in block
    )
    return found


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """What the examples take a user to have."""
    for seed, name in enumerate(("harbour", "station"), 10):
        GeneratedSite(seed, people=16, shots=2).write(tmp_path / name)
    write_folder(Scene(people=6, frames=64).footage(*RECORDINGS), tmp_path / "footage")
    (tmp_path / "frame.jpg").write_bytes(saved(scene(RIGHT), "JPEG"))
    for shot, name in enumerate(("crop", "query", "frame-1", "frame-2", "frame-3")):
        (tmp_path / f"{name}.jpg").write_bytes(GeneratedSite(7).photo(17, shot=shot))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def client(learned, folder, monkeypatch):
    monkeypatch.setenv("REIDLOOP_URL", learned.url)
    monkeypatch.setenv("REIDLOOP_API_KEY", KEY)
    yield learned.client
    if any(domain["name"] == "harbour" for domain in learned.client.domains()):
        learned.succeed(learned.client.delete_domain("harbour"))


def commands(page, words):
    lines = (shlex.split(line, comments=True) for line in example(page, words).splitlines())
    return [line[1:] for line in lines if line[0] == "reidloop"]


def run_commands(page, words):
    return "".join(run(*command, environment={}) for command in commands(page, words))


@pytest.mark.slow
@on_a_service
def test_the_commands_for_a_first_site_search_export_keys_and_backup(client, learned):
    steps = ("gallery import", "reidloop upload", "models show", "reidloop dashboard")
    printed = [run_commands("docs/tutorial.md", words) for words in steps]
    assert re.search(
        r"ch0(\d) .* 2026-03-0\d [\d:]{8} .* ch0\1_20260301_143000 +\d", printed[0].partition("similarity")[2]
    )
    client.enrol("visitors", "crop.jpg", person_id="17")
    tutorial = [command for words in steps for command in commands("docs/tutorial.md", words)]
    assert all(command in tutorial for command in commands("README.md", "reidloop upload"))
    assert "17" in run_commands("docs/how-to/search.md", "--by-person")
    exec(example("docs/how-to/send-vectors.md", "enrol_vectors"), {})
    assert [one["metadata"]["second"] for one in client.items("visitors", camera="gate")] == [1800]
    assert "Apache-2.0" in run_commands("docs/how-to/export.md", "reidloop export")
    run_commands("docs/how-to/control-access.md", "keys create")
    assert "visitors" in Path("searches.csv").read_text()
    *saving, restoring = commands("docs/how-to/back-up.md", "reidloop backup")
    for command in saving:
        run(*command, environment=learned.environment)
    assert "Restored" in run(*restoring, environment={"REIDLOOP_HOME": "restored"})

    shutil.move(next(Path().glob("*.onnx")), "reidloop-v1.onnx")
    exec(example("docs/how-to/export.md", "onnxruntime.InferenceSession"), names := {})
    np.testing.assert_allclose(names["vectors"], client.embed("crop.jpg")["embeddings"], atol=0.02)


@pytest.mark.slow
@on_a_service
def test_the_client_and_curl(client, learned, folder, capsys):
    exec(example("docs/reference/api.md", "from reidloop import Client"), {})
    assert "'person_id': '17'" in capsys.readouterr().out
    learned.succeed(client.delete_domain("harbour"))

    (folder / "harbour.zip").write_bytes(zipped(read_folder(folder / "harbour")))
    (folder / "key").write_text(KEY)
    script = example("docs/reference/api.md", "curl").replace("http://127.0.0.1:8000", learned.url)
    script = script.replace("~/.reidloop/admin.key", "key")
    printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    assert '"kind":"update"' in printed
    assert '"matches":[' in printed


def test_cutting_on_the_users_machine(folder):
    assert "manifest" in run_commands("docs/how-to/learn-from-video.md", "reidloop crops")


def test_the_engine_alone_and_the_recipe_file(folder, monkeypatch, capsys):
    monkeypatch.setattr(named, "QUICK", RECIPE)
    exec(example("docs/how-to/use-the-engine.md", "learn_site"), {})
    assert capsys.readouterr().out.count("Scores(map=") == 2

    (folder / "ours.toml").write_text(example("docs/how-to/train.md", 'base = "default"'))
    base, changes = read_recipe("ours.toml")
    recipe = override(named.named_recipe(base), changes)
    assert (recipe.train.max_cpu_steps, recipe.dex.covariance) == (None, "domain")
