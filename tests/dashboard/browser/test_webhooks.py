import pytest
from playwright.sync_api import expect

from tests.support.browser import confirm, overflows, press, serious_findings
from tests.support.learning import add_version

pytestmark = pytest.mark.slow


def test_a_webhook_from_the_form_hears_of_a_promotion_from_the_real_worker(page, service, allowed_receiver):
    for number in (1, 2):
        add_version(service.context, number)
    page.goto("/ui/webhooks")
    press(page, "New webhook")
    page.get_by_role("textbox", name="URL").fill(f"{allowed_receiver.url}/{'long' * 30}")
    page.get_by_label("A job ends").uncheck()
    confirm(page, "The settings allow", "Create")
    secret = page.get_by_label("never shown again").input_value()
    press(page, "I have kept it")
    page.get_by_role("table").get_by_role("link").click()

    service.succeed(service.client.promote(2))
    expect(page.get_by_role("row").filter(has_text="version.promoted")).to_contain_text("HTTP 204")
    (message,) = allowed_receiver.messages
    assert message.event == ("version.promoted", {"model_version": 2, "previous_version": 1})
    assert message.is_signed_with(secret)
    assert serious_findings(page) == []
    page.set_viewport_size({"width": 375, "height": 700})
    assert not overflows(page)
    press(page, "Delete…")
    confirm(page, "never sent", "Delete for good")
    expect(page.locator("main")).to_contain_text("No webhooks yet")
