import re

from reidloop_services.webhooks.sending import send_next
from tests.support.deployment import configured
from tests.support.modes import embedded_only
from tests.support.receiver import receiving


@embedded_only
def test_an_admin_creates_tries_and_deletes_a_webhook(api, context, sign_in):
    admin = sign_in()
    assert "No host is allowed yet" in admin.get("/ui/webhooks").text
    with receiving() as receiver:
        context = api.app.state.context = configured(context, webhook_hosts=receiver.url)
        form = {"url": f"{receiver.url}/<b>"}
        assert admin.post("/ui/webhooks", data=form).status_code == 422, "nothing is ticked"
        dialog = admin.post("/ui/webhooks", data=form | {"events": ["job.ended"]}).text
        (hook,) = api.get("/v1/webhooks").json()["items"]
        page = admin.post(f"/ui/webhooks/{hook['id']}/test").headers["hx-redirect"]
        receiver.status = 500
        send_next(context, hook["id"])
        assert receiver.messages[0].is_signed_with(re.search(r'whsec_[^"]+', dialog)[0])
        shown = admin.get(page).text
        assert "HTTP 500" in shown
        for text in (shown, admin.get("/ui/webhooks").text):
            assert ("/&lt;b&gt;" in text, "whsec_" in text) == (True, False)
        receiver.status = 200
        admin.post(re.search(r'hx-post="([^"]+/retry)"', shown)[1])
        assert send_next(context, hook["id"])
    admin.post(f"{page}/delete")
    assert "No webhooks yet" in admin.get("/ui/webhooks").text
