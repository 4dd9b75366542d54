import json
import stat
import subprocess
import sys

import httpx
import pytest

from reidloop import Client, ReidloopError
from reidloop.connection import find_key
from reidloop_engine.data.generated import GeneratedSite
from reidloop_services.access.keys import admin_key
from reidloop_services.core.settings import Settings
from tests.support.deployment import KEY, Deployment, clean_environment
from tests.support.files import person_folders, write_folder, zipped
from tests.support.servers import free_port
from tests.support.traces import traces


def reidloop(*arguments, service=None, status=0, typed="", **settings):
    environment = clean_environment() | {f"REIDLOOP_{name}": str(value) for name, value in settings.items()}
    if service:
        environment = {"REIDLOOP_URL": service.url, "REIDLOOP_API_KEY": KEY} | environment
    command = [sys.executable, "-m", "reidloop", *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, input=typed)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize("arguments", [["--help"], ["check", "."]])
def test_help_and_check_import_only_what_they_need(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "reidloop", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "reidloop_services", "reidloop_api"}
    assert ("reidloop_engine" in imported) == ("check" in arguments)


def test_check_prints_the_report_and_exits_1_if_unusable(tmp_path):
    site, tiny = write_folder(person_folders(), tmp_path / "site"), "network.transformer_blocks=1"
    good = json.loads(reidloop("check", site, "--recipe", "quick", "--set", tiny, "--json").stdout)
    assert good.pop("eta_seconds") > 0
    assert good.pop("examples")[0]["path"] == "p0/c1/0.jpg"
    assert good == {
        "layout": "folders",
        "images": 40,
        "people": 10,
        "tracks": 0,
        "cameras": 2,
        "splits": {"train": 32, "query": 4, "gallery": 4},
        "warnings": [],
        "rejected": [],
        "errors": [],
        "recordings": [],
    }
    (tmp_path / "few.zip").write_bytes(zipped(person_folders(2)))
    assert "the minimum is 4" in reidloop("check", tmp_path / "few.zip", status=1).stdout


@pytest.mark.parametrize("learned", ["embedded"], indirect=True)
def test_daily_work_through_the_command(learned, sites, tmp_path):
    def run(*arguments, **options):
        return reidloop(*arguments, service=learned, **options).stdout

    job = json.loads(run("upload", sites["c"], "--name", "[red]c", "--no-train", "--wait", "--json"))
    assert (job["state"], job["result"]["model_version"]) == ("succeeded", None)
    assert "[red]c mAP" in run("models")
    assert "untrained backbone" in run("models", "show")
    assert job["id"] in run("jobs")
    assert "purged" in run("domains")
    audit = " ".join(run("domains", "privacy", "a").split())
    assert all(shown in audit for shown in ("who was filmed? Not measured", "Guessing", "0 of the 8 images"))

    few = write_folder(person_folders(2), tmp_path / "few")
    (tmp_path / "ours.toml").write_text('base = "quick"\n[network]\ntransformer_blocks = 2\n')
    options = ("--recipe", tmp_path / "ours.toml", "--set", "seed=3", "--wait")
    assert "Too few people" in run("upload", few, "--name", "few", *options, status=1)
    run("domains", "delete", "few", status=1)  # it asks, and gets no answer
    assert "1 uploads" in run("domains", "delete", "few", "--yes")

    photo = write_folder({"ann.jpg": GeneratedSite(5).photo(0)}, tmp_path) / "ann.jpg"
    run("gallery", "create", "staff", "--keep-images")
    run("gallery", "enrol", "staff", photo, "--person-id", "[bold]Ann")
    assert "[bold]Ann" in run("search", "staff", photo)
    assert json.loads(run("gallery", "--json"))[0]["item_count"] == 1

    run("export", "--output", tmp_path / "model")
    assert (tmp_path / "model").stat().st_size > 10**6
    assert "Apache-2.0" in run("models", "card")
    assert "REIDLOOP_API_KEY" in reidloop("jobs", service=learned, status=1, API_KEY="wrong").stderr


@pytest.mark.parametrize("learned", ["embedded"], indirect=True)
def test_erasure_keys_and_the_audit_log_through_the_command(learned, tmp_path):
    def run(*arguments, **options):
        return reidloop(*arguments, service=learned, **options)

    client, visitors = learned.client, GeneratedSite(6)
    client.put_gallery("guests", keep_images=True)
    for person, person_id in ((0, "[red]Bea"), (0, None), (1, "Cy")):
        client.enrol("guests", visitors.photo(person), person_id=person_id)
    photo = write_folder({"who.jpg": visitors.photo(0)}, tmp_path) / "who.jpg"

    key = run("keys", "create", "[red]desk", "--role", "admin", "--gallery", "guests").stdout.strip()
    done = run("erase", "--gallery", "guests", "--photo", photo, typed="9\n1, 2\n", API_KEY=key)
    assert all(shown in done.stderr for shown in ("[red]Bea", "Cy", "Choose from 1 to 3"))
    assert done.stdout.count("Removed") == 1
    assert "2 items, 2 vectors, 2 crops" in " ".join(done.stdout.split())
    run("erase", "Cy", "--gallery", "guests", status=1)  # it asks, and gets no answer
    assert [match["person_id"] for match in client.search("guests", photo)["matches"]] == ["Cy"]
    assert not traces(learned.context, "[red]Bea", visitors.photo(0))

    assert "[red]desk" in run("audit", "--action", "erase").stdout
    assert "memory images" in run("inventory").stdout
    client.revoke_key(next(client.keys())["id"])
    assert "revoked" in run("erasures", API_KEY=key, status=1).stderr
    learned.succeed(client.delete_gallery("guests"))


def test_a_wrong_start_names_its_cause(tmp_path, servers):
    redis = servers.redis_url.removeprefix("redis://")
    nowhere = f"127.0.0.1:{free_port()}"
    assert "reidloop serve" in reidloop("jobs", status=1, URL=f"http://{nowhere}", HOME=tmp_path).stderr
    for settings, cause in [
        ({"GATE_MIN_GAIN": "much"}, "REIDLOOP_GATE_MIN_GAIN"),
        ({"S3_ENDPOINT": nowhere}, "REIDLOOP_S3_ACCESS_KEY"),
        ({"DATABASE_URL": f"postgresql://user:hidden@{nowhere}/db"}, "check the database"),
        ({"BROKER_URL": f"redis://nobody:hidden@{redis}"}, "check the broker"),
    ]:
        message = reidloop("serve", "--port=0", status=1, HOME=tmp_path, **settings).stderr
        assert cause in message
        assert "hidden" not in message


def test_an_api_process_starts_and_accepts_jobs_while_redis_is_down(tmp_path):
    deployment = Deployment(tmp_path, {"REIDLOOP_BROKER_URL": f"redis://:hidden@127.0.0.1:{free_port()}"})
    with deployment.another_api("/readyz?without=broker") as url, Client(url, KEY) as client:
        assert client.upload(write_folder(person_folders(), tmp_path / "site"), "a")["state"] == "queued"
        assert "Failing: broker." in httpx.get(f"{url}/readyz").json()["detail"]
    assert "the broker does not answer" in deployment.log()
    assert "hidden" not in deployment.log()


def test_the_local_admin_key_is_private_and_offered_to_this_machine_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("REIDLOOP_HOME", str(tmp_path))
    key = admin_key(Settings())
    assert stat.S_IMODE((tmp_path / "admin.key").stat().st_mode) == 0o600
    assert admin_key(Settings()) == find_key("http://127.0.0.1:8000") == key
    assert find_key("https://reidloop.example") is None


def test_a_name_cannot_reach_another_route():
    with pytest.raises(ReidloopError, match="cannot be a name"):
        Client(f"http://127.0.0.1:{free_port()}", "key").delete_gallery("..")
