"""A token stays with the host that it was meant for."""

from ci_tools.util import http
from tests.support.server import FileServer


def test_a_token_follows_a_redirect_only_within_its_origin(server):
    other = FileServer()
    server.faults = [
        lambda request: request.answer(302, headers={"Location": "/moved"}),
        lambda request: request.answer(302, headers={"Location": other.add("/data", "here")}),
    ]
    with http.request("GET", f"{server.url}/start", token="secret") as response:
        assert response.read(100) == b"here"
    other.close()
    sent = [headers["Authorization"] for _, headers in server.requests + other.requests]
    assert sent == ["Bearer secret", "Bearer secret", None]
