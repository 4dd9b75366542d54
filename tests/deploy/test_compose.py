"""The compose file, as the real tool renders it. No container runs."""

import json
import subprocess
from pathlib import Path

import pytest
from typer.main import get_command

from reidloop.cli.main import app
from reidloop_services.jobs.scheduling import QUEUES
from reidloop_services.settings import Settings
from tests.support.servers import install

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")
    install(folder / "prefix", ["docker-compose"])
    program = next(path for path in folder.rglob("docker-compose") if path.is_file())
    subprocess.run(["make", "--silent", "--file", ROOT / "Makefile", ".env"], cwd=folder, check=True)

    def run(profile, without=None):
        lines = (folder / ".env").read_text().splitlines()
        (folder / "chosen").write_text("\n".join(line for line in lines if line.split("=")[0] != without))
        options = ["--file", ROOT / "docker-compose.yml", "--env-file", folder / "chosen"]
        environment = {"HOME": str(folder)} | ({"COMPOSE_PROFILES": profile} if profile else {})
        command = [program, *options, "config", "--format=json"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(("profile", "trainer"), [(None, "training-gpu"), ("cpu", "training-cpu")])
def test_each_profile_covers_every_queue_with_valid_commands_and_settings(render, profile, trainer):
    services = json.loads(render(profile).stdout)["services"]
    assert [name for name in services if name.startswith("training")] == [trainer]
    queues = []
    for service in (service for service in services.values() if "build" in service):
        name, *arguments = service["command"]
        parsed = get_command(app).commands[name].make_context(name, arguments).params
        queues += parsed["queues"].split(",") if name == "worker" else []
        values = {
            key.removeprefix("REIDLOOP_").lower(): value for key, value in service["environment"].items()
        }
        assert values.keys() <= Settings.model_fields.keys()
        assert Settings(**{key: value for key, value in values.items() if value}).s3_endpoint == "s3:9000"
    assert sorted(queues) == sorted(QUEUES)
    assert all("healthcheck" in services[name] for name in ("api", "postgres", "redis", "s3"))


@pytest.mark.parametrize(
    "secret", ["REIDLOOP_ADMIN_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET_KEY"]
)
def test_no_secret_has_a_default(render, secret):
    rendered = render("cpu", without=secret)
    assert rendered.returncode != 0
    assert secret in rendered.stderr
