"""`doctor`, `fetch`, and the settings' checks."""

import pytest

from reidloop import ReidloopError
from reidloop_engine.errors import WeightsError
from reidloop_engine.networks import hub
from reidloop_engine.recipes.named import DEFAULT
from reidloop_services.core.errors import InvalidError
from reidloop_services.core.settings import load_settings
from tests.support.commands import run
from tests.support.jobs import accept
from tests.support.learning import add_version
from tests.support.modes import both_modes
from tests.support.servers import free_port


@both_modes
def test_the_doctor_passes_a_sound_installation_and_names_each_fault(context, environment):
    def unsound(status, **settings):
        findings = run("doctor", "--json", environment=environment | settings, status=status)
        machine = ("disk", "pretrained files")
        return {one["check"]: one for one in findings if one["state"] != "ok" and one["check"] not in machine}

    weights = add_version(context)
    assert unsound(0) == {}
    accept(context, "a")
    context.store.delete([weights])
    found = unsound(1, REIDLOOP_BROKER_URL=f"redis://:hidden@127.0.0.1:{free_port()}")
    assert [found[check]["state"] for check in ("broker", "objects", "live model")] == ["failed"] * 3
    assert weights in found["objects"]["detail"]
    assert "--queues cpu" in found["queues"]["detail"]
    assert "hidden" not in str(found)
    found = unsound(1, REIDLOOP_DATABASE_URL=f"postgresql://127.0.0.1:{free_port()}/a")
    assert (found["database"]["state"], found["queues"]["state"]) == ("failed", "skipped")


def test_fetched_files_serve_with_no_model_hub(tmp_path, monkeypatch):
    files = run("fetch", tmp_path, "--json", environment={})
    assert [*files] == DEFAULT.pretrained_names

    def offline(*_, **__):
        raise WeightsError("There is no internet access.")

    monkeypatch.setattr(hub, "download", offline)
    assert (
        run("fetch", "--recipe=quick", "--json", environment={"REIDLOOP_PRETRAINED_DIR": tmp_path}) == files
    )
    with pytest.raises(ReidloopError, match="no internet access"):
        run("fetch", tmp_path, "--recipe=paper", environment={})


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("DATABSE_URL", "postgresql://a", "Rename it to REIDLOOP_DATABASE_URL"),
        ("DATABASE_URL", "mysql://a:hidden@b", "REIDLOOP_DATABASE_URL: .*postgresql://"),
        ("BROKER_URL", "hidden:6379", "REIDLOOP_BROKER_URL: .*redis://"),
        ("LOG_FORMAT", "xml", "REIDLOOP_LOG_FORMAT"),
    ],
)
def test_a_wrong_setting_is_named_and_the_clients_variables_pass(monkeypatch, name, value, named):
    for other in ("URL", "API_KEY", "LISTEN", "PORT", "SERVICE_HOST"):
        monkeypatch.setenv(f"REIDLOOP_{other}", "not ours")
    load_settings()
    monkeypatch.setenv(f"REIDLOOP_{name}", value)
    with pytest.raises(InvalidError, match=named) as refusal:
        load_settings()
    assert "hidden" not in str(refusal.value)
