"""Make the stored home of the installed release: `python tests/releases/make_home.py NAME`.

It uses only the command and the API, so it also runs with the release before on PYTHONPATH. The people are
generated. So are the weights: each tensor repeats a short run of numbers, and a learning rate of 0 keeps
them so, which lets the home compress to a few MB.
"""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import httpx
import safetensors.torch
import torch
import torchvision

import reidloop_engine
from reidloop import Client
from reidloop_engine.data.generated import GeneratedSite
from reidloop_engine.networks.pretrained import Pretrained
from reidloop_engine.starter.weights import DIFFERENCE

HOMES = Path(__file__).with_name("homes")
KEY = "the-admin-key-of-the-stored-home"
PERIOD = 1021
RECIPE = {
    "network.transformer_blocks": 1,
    "train.steps": 2,
    "train.people_per_batch": 4,
    "train.learning_rate": 0,
    "style.steps": 1,
    "style.learning_rate": 0,
    "style.pretrained": True,
    "memory.people": 4,
    "memory.epochs": 1,
}


def generated(name, like):
    if like.dim() < 2:
        return torch.full_like(like, name.endswith(("weight", "lambda1", "running_var")))
    run = torch.randn(PERIOD, generator=torch.Generator().manual_seed(0)).to(like.dtype) / 30
    return run.repeat(like.numel() // PERIOD + 1)[: like.numel()].reshape(like.shape).clone()


def write_pretrained(folder):
    shapes = {
        "facebook/dinov2-small": Pretrained().load("facebook/dinov2-small"),
        "torchvision/mobilenet_v3_small": torchvision.models.mobilenet_v3_small().state_dict(),
    }
    for model, tensors in shapes.items():
        (folder / model).parent.mkdir(parents=True)
        tensors = {name: generated(name, tensor) for name, tensor in tensors.items()}
        safetensors.torch.save_file(tensors, folder / f"{model}.safetensors")


def copy_engine_with_generated_starter(folder):
    """The real starter changes every matrix of the backbone, after which version 0 would not compress."""
    engine = Path(reidloop_engine.__file__).parent
    copy = shutil.copytree(engine, folder / engine.name)
    with safetensors.safe_open(DIFFERENCE, "pt") as real:
        tensors, metadata = real.get_tensors(), real.metadata()
    for name, tensor in tensors.items():
        tensors[name] = generated(name, tensor) if name.startswith("whole.") else torch.zeros_like(tensor)
    safetensors.torch.save_file(tensors, copy / DIFFERENCE.relative_to(engine), metadata)


@contextmanager
def service(scratch):
    """Gives a client, and a function that stops the workers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "HOME": scratch / "home",
        "PRETRAINED_DIR": scratch / "pretrained",
        "ADMIN_KEY": KEY,
        "GATE_MIN_GAIN": 100,  # so that every site is held
        "UPLOAD_RETENTION_DAYS": 36500,
    }
    environment = {name: value for name, value in os.environ.items() if not name.startswith("REIDLOOP_")}
    environment |= {f"REIDLOOP_{name}": str(value) for name, value in settings.items()}
    environment["PYTHONPATH"] = os.pathsep.join([str(scratch / "code"), *filter(None, sys.path)])
    command, processes = [sys.executable, "-m", "reidloop"], []

    def stop(process):
        process.terminate()
        process.wait()

    try:
        processes.append(
            subprocess.Popen([*command, "serve", f"--port={port}", "--no-worker"], env=environment)
        )
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers={"Authorization": f"Bearer {KEY}"}
        ) as http:
            while processes[0].poll() is None:
                with suppress(httpx.HTTPError):
                    http.get("/readyz").raise_for_status()
                    break
                time.sleep(0.5)
            processes.append(subprocess.Popen([*command, "worker"], env=environment))
            yield http, lambda: stop(processes[1])
    finally:
        for process in processes:
            stop(process)


def fill(client, scratch, stop_workers):
    """The starter, two live sites, a held candidate, galleries, erasures, and an update that waits."""

    def upload(name, overrides=None, **options):
        site = GeneratedSite(sum(name.encode()), people=10, shots=2).write(scratch / name)
        return client.upload(site, name, recipe="quick", overrides=RECIPE | (overrides or {}), **options)

    def go_live(name, overrides=None):
        result = client.wait(upload(name, overrides))["result"]
        if not result["promoted"]:
            client.wait(client.promote(result["model_version"]))

    def enrol(name, keep_images):
        client.put_gallery(name, keep_images=keep_images)
        for person in range(4):
            client.enrol(name, GeneratedSite(9).photo(person), person_id=f"Zoë {person}", camera="gate")

    wait_until(lambda: list(client.models()), "The starter did not come.")
    enrol("early", False)
    go_live("harbour", {"memory.people_per_group": 1})  # the other sites get a memory of nobody
    for name, keep_images in (("visitors", True), ("staff", False), ("gone", True)):
        enrol(name, keep_images)
    client.wait(client.delete_gallery("gone"))
    go_live("station")
    client.wait(upload("market", evaluation_retention_days=36500))
    client.wait(client.erase("Zoë 3", gallery="visitors"))
    client.create_key("desk", "search", galleries=["visitors"])
    group_people(client)
    stop_workers()
    upload("waiting", {"style.pretrained": False})


def group_people(client):
    """A gallery of tracks that the service has grouped into people."""
    client.put_gallery("hall", group_people=True)
    for number, (person, camera) in enumerate(product(range(3), range(2))):
        start = datetime(2026, 1, 5, 9, number, tzinfo=UTC)
        client.enrol(
            "hall",
            [GeneratedSite(9).photo(person, camera, shot) for shot in range(2)],
            camera=f"door {camera}",
            track_id=str(number),
            captured_at=start,
            captured_until=start + timedelta(seconds=5),
        )
    wait_until(lambda: not client.count_ungrouped("hall"), "The gallery was not grouped.")


def wait_until(condition, failure):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, failure
        time.sleep(0.5)


def digest_of(http, path):
    """An export counts without its card, which is written as it is sent and may gain fields."""
    content = http.get(path).raise_for_status().content
    if path.endswith("/export"):
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:end])
        header["__metadata__"].pop("model_card", None)
        stored = json.dumps(header, separators=(",", ":")).encode()
        stored += b" " * (-len(stored) % 8)
        content = len(stored).to_bytes(8, "little") + stored + content[end:]
    return hashlib.sha256(content).hexdigest()


def record(http, query):
    """What the release says of its home. Later ones must say at least that."""
    lists = [f"/v1/{name}" for name in ("domains", "jobs", "models", "galleries", "erasures", "keys")]
    lists += ["/v1/galleries/hall/people"]
    lists += [f"/v1/domains/{name}/memory" for name in ("harbour", "station", "market")]
    replies = {path: http.get(path).raise_for_status().json() for path in lists}
    files = [item["image_url"] for path in lists[-3:] for item in replies[path]["items"]]
    files += [f"/v1/models/{model['version']}/export" for model in replies["/v1/models"]["items"]]
    searches = [f"/v1/galleries/{name}/search" for name in ("early", "visitors", "staff")]
    return {
        "replies": replies,
        "files": {path: digest_of(http, path) for path in files},
        "searches": {
            path: http.post(path, files={"image": query}).raise_for_status().json() for path in searches
        },
    }


def pack(scratch, target):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return None if "broker." in member.name else member  # its messages name this machine

    with tarfile.open(target, "x:xz", preset=9) as archive:
        for name in ("home", "expected.json", "query.jpg"):
            archive.add(scratch / name, name, filter=anonymous)


def main(name):
    HOMES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch, query = Path(folder), GeneratedSite(9).photo(1, camera=1)
        write_pretrained(scratch / "pretrained")
        copy_engine_with_generated_starter(scratch / "code")
        with service(scratch) as (http, stop_workers), Client(str(http.base_url), KEY) as client:
            fill(client, scratch, stop_workers)
            (scratch / "expected.json").write_text(json.dumps(record(http, query), indent=1))
        (scratch / "query.jpg").write_bytes(query)
        pack(scratch, HOMES / f"{name}.tar.xz")


if __name__ == "__main__":
    main(sys.argv[1])
