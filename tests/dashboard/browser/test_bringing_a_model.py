import pytest
from playwright.sync_api import expect

from tests.support.commands import run
from tests.support.deployment import KEY
from tests.support.learning import add_version

pytestmark = pytest.mark.slow


def test_a_model_is_brought_through_the_form_and_the_command(page, service, tmp_path):
    add_version(service.context)
    file = service.client.export(1, tmp_path / "model.safetensors")
    page.goto("/ui/models")
    page.locator("[data-sends-one-file] [type=file]").set_input_files(file)
    page.get_by_role("button", name="Bring the model").click()
    page.get_by_role("link", name="See its scores, and decide").click()
    expect(page.locator("main")).to_contain_text("from a file")
    expect(page.locator("main")).to_contain_text("It has no memory")

    environment = {"REIDLOOP_URL": service.url, "REIDLOOP_API_KEY": KEY}
    assert (
        run("models", "bring", file, "--wait", "--json", environment=environment)["result"]["model_version"]
        == 3
    )
