import httpx
import pytest


@pytest.fixture
def scripted(monkeypatch):
    """Takes the service's replies, or the errors of the line, in order; the last one repeats.

    Gives the list of the requests. Time passes only by sleeping, and takes none.
    """
    requests, now = [], [0.0]

    def script(*replies):
        def answer(_, request):
            request.read()
            requests.append(request)
            reply = replies[min(len(requests), len(replies)) - 1]
            if isinstance(reply, Exception):
                raise reply
            return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
        return requests

    def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr("reidloop.connection.sleep", sleep)
    return script
