"""The Helm chart, rendered by Helm and checked against Kubernetes' schemas. No cluster is asked."""

import json
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from reidloop_api.app import create_app
from reidloop_services.core.settings import Settings
from reidloop_services.jobs.kinds import QUEUES
from tests.support.commands import queues_of, settings_of
from tests.support.jobs import accept, claim
from tests.support.modes import embedded_only
from tests.support.servers import free_port, get, install, succeeds, wait_for

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "helm" / "reidloop"
OLDEST_KUBERNETES = "1.30"
LEAST = {
    "image": {"repository": "reidloop"},
    "existingSecret": "ours",
    "settings": {"S3_ENDPOINT": "s3:9000"},
}
MOST = LEAST | {
    "settings": {"S3_ENDPOINT": "s3:9000", "S3_SECURE": False, "MAX_UPLOAD_BYTES": 2**38},
    "pretrainedClaim": "files",
    "runtimeClassName": "sandbox",
    "workers": {"gpu": {"runtimeClassName": "nvidia"}},
    "serviceAccountName": "ours",
    "scratchStorageClass": "fast",
    "extraEnv": [{"name": "SSL_CERT_FILE", "value": "/authority/ca.crt"}],
    "extraVolumes": [{"name": "authority", "configMap": {"name": "authority"}}],
    "extraVolumeMounts": [{"name": "authority", "mountPath": "/authority"}],
    "ingress": {"enabled": True, "host": "reidloop.example", "tlsSecret": "certificate"},
    "monitoring": {"enabled": True, "keySecret": "scraper", "labels": {"release": "watcher"}},
    "autoscaling": {"enabled": True, "prometheusUrl": "http://prometheus.example"},
}
SECRET = {
    "REIDLOOP_DATABASE_URL": "postgresql://database",
    "REIDLOOP_BROKER_URL": "redis://broker",
    **dict.fromkeys(("REIDLOOP_S3_ACCESS_KEY", "REIDLOOP_S3_SECRET_KEY", "REIDLOOP_ADMIN_KEY"), "secret"),
}


@pytest.fixture(scope="module")
def helm(tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("helm")

    def run(*command, values):
        (folder / "values.json").write_text(json.dumps(values))
        options = ["--values", folder / "values.json", "--kube-version", OLDEST_KUBERNETES]
        return subprocess.run(
            [tool("helm"), *command, CHART, *options],
            env={"HOME": str(folder)},
            capture_output=True,
            text=True,
        )

    return run


def render(helm, values):
    done = helm("template", "site", values=values)
    assert done.returncode == 0, done.stderr
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(done.stdout) if one}


def pods(objects):
    return {
        name: one["spec"]["template"]["spec"]
        for (_, name), one in objects.items()
        if "template" in one["spec"]
    }


def variables(container):
    def value(entry):
        secret = entry.get("valueFrom", {}).get("secretKeyRef")
        return entry.get("value") if not secret else None if secret["optional"] else SECRET[secret["key"]]

    return {entry["name"]: value(entry) for entry in container["env"]}


def test_with_everything_on_it_is_valid_and_its_parts_fit(helm):
    linted = helm("lint", "--strict", values=MOST)
    assert linted.returncode == 0, linted.stdout
    objects = render(helm, MOST)
    for (kind, _), one in objects.items():
        if kind not in ("ScaledObject", "ServiceMonitor", "PrometheusRule"):  # their schemas are not at hand
            kubernetes_validate.validate(one, OLDEST_KUBERNETES, strict=True)

    trainer = pods(objects)["site-reidloop-worker-gpu"]["containers"][0]
    settings = settings_of(variables(trainer))
    assert (settings.max_upload_bytes, settings.s3_secure) == (2**38, False)
    for reader in (trainer, pods(objects)["site-reidloop-api"]["containers"][0]):
        folder = settings_of(variables(reader)).pretrained_dir
        assert str(folder) in [mount["mountPath"] for mount in reader["volumeMounts"]]
    assert trainer["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert settings.require_gpu
    runtimes = {name: pod["runtimeClassName"] for name, pod in pods(objects).items()}
    assert (runtimes.pop("site-reidloop-worker-gpu"), {*runtimes.values()}) == ("nvidia", {"sandbox"})
    claim = pods(objects)["site-reidloop-worker-gpu"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]
    assert claim["spec"]["resources"]["requests"] == {"storage": "100Gi"}
    assert "ephemeral-storage" not in trainer["resources"]["requests"]

    scaled = [
        one["spec"]["scaleTargetRef"]["name"] for (kind, _), one in objects.items() if kind == "ScaledObject"
    ]
    unsized = [
        name
        for (kind, name), one in objects.items()
        if kind == "Deployment" and "replicas" not in one["spec"]
    ]
    assert scaled == unsized == ["site-reidloop-worker-cpu", "site-reidloop-worker-gpu"]
    api = {kind: one for (kind, name), one in objects.items() if name == "site-reidloop-api"}
    assert api["Service"]["spec"]["selector"] == api["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert (
        api["ServiceMonitor"]["spec"]["selector"]["matchLabels"].items()
        <= api["Service"]["metadata"]["labels"].items()
    )
    assert api["PrometheusRule"]["spec"] == yaml.safe_load((CHART / "alerts.yml").read_text())


def test_by_default_it_covers_every_queue_with_unprivileged_pods(helm):
    queues = []
    for name, pod in pods(render(helm, LEAST | {"workers": {"gpu": {"gpus": 0}}})).items():
        (container,) = pod["containers"]
        queues += queues_of(container["args"])
        assert bool(settings_of(variables(container)).admin_key) == name.endswith("-api")
        assert not settings_of(variables(container)).require_gpu
        assert pod["securityContext"]["runAsNonRoot"]
        assert "runtimeClassName" not in pod
        assert f"USER {pod['securityContext']['runAsUser']}" in (ROOT / "deploy" / "Dockerfile").read_text()
        assert container["resources"]["limits"].keys() == {"memory"}
        scratch = pod["volumes"][0]["emptyDir"]["sizeLimit"]
        assert container["resources"]["requests"]["ephemeral-storage"] == scratch
        release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
        assert container["image"] == f"reidloop:{release}"
    assert sorted(queues) == sorted(QUEUES)


def test_every_setting_reaches_every_pod_once(helm):
    secret = {*SECRET, "REIDLOOP_S3_SESSION_TOKEN"}
    given = {name.upper(): name for name in Settings.model_fields if f"REIDLOOP_{name.upper()}" not in secret}
    for pod in pods(render(helm, LEAST | {"settings": given, "pretrainedClaim": "files"})).values():
        (container,) = pod["containers"]
        passed = variables(container)
        assert len(passed) == len(container["env"])
        assert {name: passed[f"REIDLOOP_{name}"] for name in given} == given
        assert secret - passed.keys() <= {"REIDLOOP_ADMIN_KEY"}


def test_with_a_role_no_pod_asks_for_keys(helm):
    role = {"serviceAccountName": "ours", "settings": LEAST["settings"] | {"S3_CREDENTIALS": "role"}}
    for pod in pods(render(helm, LEAST | role)).values():
        settings = settings_of(variables(pod["containers"][0]))
        assert (settings.s3_credentials, settings.s3_access_key) == ("role", None)
        assert pod["serviceAccountName"] == "ours"


@embedded_only
def test_a_pod_stays_ready_while_the_broker_is_down(helm, serve, context, monkeypatch):
    def ping():
        raise ConnectionError

    monkeypatch.setattr("tests.api.conftest.create_app", lambda *given, **_: create_app(*given, ping))
    api = serve(context)
    (container,) = pods(render(helm, LEAST))["site-reidloop-api"]["containers"]
    assert api.get("/readyz").status_code == 503
    assert api.get(container["readinessProbe"]["httpGet"]["path"]).status_code == 200


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"existingSecret": ""}, "existingSecret"),
        ({"image": {}}, "image.repository"),
        ({"settings": {}}, "S3_ENDPOINT"),
        ({"settings": {"S3_ENDPOINT": "s3", "ADMIN_KEY": "plain"}}, "ADMIN_KEY is secret"),
        ({"settings": {"S3_ENDPOINT": "s3", "REIDLOOP_KEEP_PHOTOGRAPHS": False}}, "without REIDLOOP_"),
        ({"settings": {"S3_ENDPOINT": "s3", "keepPhotographs": False}}, "in capitals"),
    ],
)
def test_a_missing_or_misplaced_value_is_named(helm, change, named):
    done = helm("template", values=LEAST | change)
    assert done.returncode != 0
    assert named in done.stderr


@pytest.mark.slow
@embedded_only
def test_prometheus_scrapes_two_processes_and_answers_the_rules_and_the_scaler(
    helm, serve, context, tmp_path
):
    apis = [serve(context), serve(context)]
    jobs = [accept(context, name) for name in "ab"]
    key = apis[0].post("/v1/keys", json={"name": "prometheus", "role": "read-only"}).json()["key"]
    labels = {"namespace": "default", "service": "site-reidloop-api"}  # as the operator sets them
    targets = [{"targets": [api.base_url.netloc.decode() for api in apis], "labels": labels}]
    configuration = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "alerts.yml")],
        "scrape_configs": [
            {"job_name": "reidloop", "authorization": {"credentials": key}, "static_configs": targets}
        ],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    install(tmp_path / "prefix", ["prometheus"])
    address = f"127.0.0.1:{free_port()}"

    def ask(query):
        answer = get(f"http://{address}/api/v1/query", params={"query": query})
        return answer.json()["data"]["result"]

    command = [tmp_path / "prefix" / "bin" / "prometheus", f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            wait_for(lambda: succeeds(lambda: ask("up")) and len(ask("up == 1")) == 2, "both to be scraped")
            alerts = wait_for(lambda: ask('ALERTS{alertname="ReidloopQueueStalled"}'), "the alert")
            assert [alert["metric"]["queue"] for alert in alerts] == ["cpu"]
            triggers = {
                (name.rpartition("-")[2], trigger.get("metricType", "AverageValue")): trigger["metadata"]
                for (kind, name), one in render(helm, MOST).items()
                if kind == "ScaledObject"
                for trigger in one["spec"]["triggers"]
            }

            def ratios():
                return {
                    key: float(ask(one["query"])[0]["value"][1]) / float(one["threshold"])
                    for key, one in triggers.items()
                }

            idle = dict.fromkeys(triggers, 0)
            assert ratios() == idle | {("cpu", "AverageValue"): 2}
            for job in jobs:
                claim(context, job, "ingest")
            # However many run, the ratio is 1, by which Kubernetes multiplies the present number of pods.
            busy = idle | {("cpu", "AverageValue"): 2, ("cpu", "Value"): 1}
            wait_for(lambda: ratios() == busy, "the running stages to hold the pods", 30)
        finally:
            prometheus.terminate()
