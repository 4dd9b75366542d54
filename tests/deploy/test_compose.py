"""The compose file, as the real tool renders it. No container runs."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from reidloop import Client
from reidloop_services.core.settings import Settings
from reidloop_services.jobs.kinds import QUEUES
from tests.support.commands import queues_of, settings_of
from tests.support.deployment import FIRST, TINY, clean_environment, open_context
from tests.support.graphs import stock_graph
from tests.support.servers import free_port, get, succeeds, wait_for

ROOT = Path(__file__).parents[2]
GAIN, LOSS = "at least 0", "at most 5"


@pytest.fixture(scope="module")
def render(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compose")
    subprocess.run(["make", "--silent", "--file", ROOT / "Makefile", ".env"], cwd=folder, check=True)

    def run(profile, without=None, in_file=(), **variables):
        lines = [*(folder / ".env").read_text().splitlines(), *in_file]
        (folder / "chosen").write_text("\n".join(line for line in lines if line.split("=")[0] != without))
        options = ["--file", ROOT / "docker-compose.yml", "--env-file", folder / "chosen"]
        environment = {"HOME": str(folder)} | ({"COMPOSE_PROFILES": profile} if profile else {}) | variables
        command = [tool("docker-compose"), *options, "config", "--format=json"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(("profile", "trainer"), [(None, "training-gpu"), ("cpu", "training-cpu")])
def test_each_profile_covers_every_queue_with_valid_commands_and_settings(render, profile, trainer):
    services = json.loads(render(profile).stdout)["services"]
    assert [name for name in services if name.startswith("training")] == [trainer]
    assert settings_of(services[trainer]["environment"]).require_gpu == (trainer == "training-gpu")
    ours = [service for service in services.values() if "build" in service]
    assert {settings_of(service["environment"]).s3_endpoint for service in ours} == {"s3:9000"}
    assert sorted(queue for service in ours for queue in queues_of(service["command"])) == sorted(QUEUES)
    assert all("healthcheck" in services[name] for name in ("api", "postgres", "redis", "s3"))


@pytest.mark.parametrize("profile", ["gpu", "cpu"])
def test_every_setting_in_the_env_file_reaches_the_containers_that_need_it(render, profile):
    given = {f"REIDLOOP_{name.upper()}": f"/{name}" for name in Settings.model_fields}
    rendered = render(profile, in_file=[f"{name}={value}" for name, value in given.items()])
    services = json.loads(rendered.stdout)["services"]
    trainer = f"training-{profile}"
    only_for = {
        "REIDLOOP_HOME": [],  # with the three servers nothing is kept there, and the image has its own
        "REIDLOOP_ADMIN_KEY": ["api"],
        "REIDLOOP_REQUIRE_GPU": [trainer],
        "REIDLOOP_PRETRAINED_DIR": ["api", trainer],
    }
    assert services["api"]["volumes"] == services[trainer]["volumes"]
    mounts = {volume["source"]: volume["target"] for volume in services[trainer]["volumes"]}
    given["REIDLOOP_PRETRAINED_DIR"] = mounts["/pretrained_dir"]
    for name in ("api", trainer, "ingest", "control", "migrate"):
        passed = {key: value for key, value in services[name]["environment"].items() if "REIDLOOP_" in key}
        assert passed == {key: value for key, value in given.items() if name in only_for.get(key, [name])}, (
            name
        )


def test_only_its_own_store_is_reached_without_tls(render):
    def settings(*lines):
        return settings_of(json.loads(render("cpu", in_file=lines).stdout)["services"]["api"]["environment"])

    assert not settings().s3_secure
    role = ("REIDLOOP_S3_CREDENTIALS=role", "REIDLOOP_S3_ACCESS_KEY=", "REIDLOOP_S3_SECRET_KEY=")
    assert settings("REIDLOOP_S3_ENDPOINT=store.example", *role).s3_secure


@pytest.mark.parametrize(
    "secret", ["REIDLOOP_ADMIN_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET_KEY"]
)
def test_no_secret_has_a_default(render, secret):
    rendered = render("cpu", without=secret)
    assert rendered.returncode != 0
    assert secret in rendered.stderr


def verdicts(result):
    """For each site, whether it passed the gate, and the limit that it was held to."""
    return {
        check["domain"]: (check["passed"], re.search(r"at (least|most) -?\d+", check["reason"])[0])
        for check in result["gate"]["checks"]
    }


@pytest.mark.slow
def test_its_commands_and_variables_learn_sites_as_plain_processes(render, servers, sites, tmp_path):
    """Only the hosts' names and the ports change. PostgreSQL and the store are the tests' own.

    The gate has its default limits here, which the other deployments of the tests widen.
    """
    # A tiny network cannot beat the starter, so the promotion below also shows that this setting arrives.
    rendered = render("cpu", S3_SECRET_KEY=servers.secret, REIDLOOP_STARTER="false")
    services = json.loads(rendered.stdout)["services"]
    context = open_context(servers.environment("reidloop", 0))
    api_port, redis_port = free_port(), free_port()
    addresses = {
        "@postgres/": f"@{servers.postgres_url.partition('@')[2]}/",
        "@redis": f"@127.0.0.1:{redis_port}",
        "s3:9000": servers.s3_endpoint,
        "0.0.0.0": "127.0.0.1",
        ":8000/": f":{api_port}/",
    }

    def local(text):
        for name, address in addresses.items():
            text = text.replace(name, address)
        return text

    with ExitStack() as stack:

        def start(name, *command):
            variables = {key: local(value) for key, value in services[name]["environment"].items()}
            environment = clean_environment() | variables | {"REIDLOOP_HOME": str(tmp_path / name)}
            environment["REIDLOOP_UPDATE_NICENESS"] = "1"  # other tests would starve its stages
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=tmp_path)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        def start_ours(name, *more):
            return start(
                name, sys.executable, "-m", "reidloop", *map(local, services[name]["command"]), *more
            )

        program, *arguments = services["redis"]["command"]
        start(
            "redis", servers.programs / program, *arguments, "--bind", "127.0.0.1", "--port", str(redis_port)
        )
        assert start_ours("migrate").wait() == 0, (tmp_path / "migrate.log").read_text()
        stock_graph(context)
        context.db.engine.dispose()
        ours = {name: start_ours(name) for name in ("training-cpu", "ingest", "control")}
        ours["api"] = start_ours("api", f"--port={api_port}")
        url, key = f"http://127.0.0.1:{api_port}", services["api"]["environment"]["REIDLOOP_ADMIN_KEY"]
        wait_for(lambda: succeeds(lambda: get(f"{url}/readyz")), "the API")
        subprocess.run([sys.executable, "-c", local(services["api"]["healthcheck"]["test"][-1])], check=True)

        client = stack.enter_context(Client(url, key))

        def learn(name, overrides, **options):
            job = client.upload(sites[name], name, recipe="quick", overrides=overrides, **options)
            return client.wait(job, timeout=600)

        job = learn("a", FIRST | {"train.steps": 6})  # So few leave the next site much to gain.
        assert job["result"]["promoted"]
        metrics = get(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"}).text
        assert 'reidloop_stage_seconds_count{outcome="finished",stage="train"} 1.0' in metrics

        sound, blank = learn("b", FIRST)["result"], learn("c", TINY, fresh=True)["result"]
        assert (sound["promoted"], blank["promoted"], client.model()["version"]) == (True, False, 2)
        assert verdicts(sound) == {"a": (True, LOSS), "b": (True, GAIN)}
        assert verdicts(blank).items() >= {"a": (False, LOSS), "b": (False, LOSS)}.items()

        endless = client.update("c", overrides={"train.steps": 100_000})

        def train():
            return client.job(endless["id"])["stages"][3]

        wait_for(lambda: train()["eta_seconds"], "training to begin")
        ours["training-cpu"].terminate()
        assert ours["training-cpu"].wait() == 0
        assert (train()["state"], train()["details"]["saved_step"] > 0) == ("queued", True)

    assert not any((tmp_path / name).exists() for name in ours), "they keep nothing on a disk"
    for name in ours:
        lines = map(json.loads, (tmp_path / f"{name}.log").read_text().splitlines())
        assert job["id"] in [line.get("job_id") for line in lines], name
