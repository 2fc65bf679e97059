"""Calls one repository's REST API, one request at a time, within the rate limits."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from ci_tools.toolchain.github_api import environment
from ci_tools.toolchain.github_api.environment import WorkflowRun
from ci_tools.util import cancel, http
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.secrets import scrubbed

T = TypeVar("T")

ATTEMPTS = 4
FIRST_PAUSE_SECONDS = 1.0
WRITE_GAP_SECONDS = 1.0
_SECONDARY_LIMIT_SECONDS = 60.0
_LONGEST_WAIT_SECONDS = 300.0
_MOST_PAGES = 1000
_ANSWER_BYTES = 64 << 20
_JSON, _RAW = "application/vnd.github+json", "application/vnd.github.raw+json"
_HEADERS = {"Content-Type": "application/json", "X-GitHub-Api-Version": "2022-11-28"}


class RefusedError(InfrastructureError):
    """GitHub understood the request and said no. Trying again will not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_denial(self) -> bool:
        """Return whether the token lacks permission. GitHub reports that as 403 or 404."""
        return self.status in (403, 404)


@dataclass
class _RateLimitError(Exception):
    wait: float


class GitHub:
    """A client for one repository."""

    def __init__(self, repository: str, api_url: str, token: str | None) -> None:
        self.repository = repository
        self._api_url = api_url
        self._token = token
        self._next_write = 0.0
        self.on_wait: Callable[[str], None] = lambda _: None

    @classmethod
    def from_environment(cls, repository: str | None = None) -> "GitHub":
        return cls(environment.repository(repository), environment.api_url(), environment.token())

    def get(self, path: str, kind: type[T], **query: str | int) -> T:
        """Return the decoded answer.

        `path` follows /repos/OWNER/NAME/, unless it starts with a slash.
        """
        return self.call("GET", self.url(path, query), lambda answer: _decode(answer, kind))

    def pages(
        self, path: str, kind: type[T], key: str | None = None, **query: str | int
    ) -> Iterator[T]:
        """Yield every item of a list, as needed. `key` names the list in a wrapped answer."""
        item: Any = kind
        shape: Any = msgspec.defstruct("Page", [(key, list[item])]) if key else list[item]
        url = self.url(path, {"per_page": 100, **query})
        for _ in range(_MOST_PAGES):
            page, links = self.call(
                "GET", url, lambda answer: (_decode(answer, shape), answer.headers.get("Link", ""))
            )
            yield from getattr(page, key) if key else page
            if not (following := re.search(r'<([^>]*)>;\s*rel="next"', links)):
                return
            url = following[1]
            if not http.same_origin(url, self._api_url):
                problem = f"the next page of {path} is on another host, {url}"
                raise InfrastructureError(f"{problem}. Check GITHUB_API_URL.")
        raise InfrastructureError(f"{path} has over {_MOST_PAGES} pages. Check GITHUB_API_URL.")

    def runs(self, workflow: str | None, **query: str) -> Iterator[WorkflowRun]:
        """Yield the runs of the workflow with that file name, or else of all, newest first."""
        path = f"actions/workflows/{quote(workflow, safe='')}/runs" if workflow else "actions/runs"
        return self.pages(path, WorkflowRun, "workflow_runs", **query)

    def file_at(self, commit: str, path: str, most_bytes: int) -> bytes:
        """Return the content of one of the repository's files."""
        url = self.url(f"contents/{quote(path)}", {"ref": commit})
        return self.call("GET", url, lambda answer: answer.read(most_bytes), accept=_RAW)

    def write(
        self, method: str, path: str, body: object, kind: type[T], *, once: bool = False
    ) -> T:
        """Send a change, and return the decoded answer.

        `once` is for a write that must not be repeated when its answer is lost.
        """
        cancel.sleep(max(0.0, self._next_write - time.monotonic()))
        try:
            data = msgspec.json.encode(scrubbed(body))
            return self.call(
                method, self.url(path), lambda answer: _decode(answer, kind), data, once=once
            )
        finally:
            self._next_write = time.monotonic() + WRITE_GAP_SECONDS

    def url(self, path: str, query: Mapping[str, str | int] | None = None) -> str:
        inner = path if path.startswith("/") else f"/repos/{self.repository}/{path}"
        return f"{self._api_url}{inner}{'?' + urlencode(query) if query else ''}"

    def call(
        self,
        method: str,
        url: str,
        receive: Callable[[http.Response], T],
        body: bytes | None = None,
        *,
        once: bool = False,
        accept: str = _JSON,
    ) -> T:
        """Make a request, with retries, and pass a good answer to `receive`.

        Each attempt starts from `url`, so that a download gets a new signed link.
        """
        attempt = 0
        while True:
            attempt += 1
            backoff = 2 ** (attempt - 1)
            try:
                with http.request(
                    method, url, headers=_HEADERS | {"Accept": accept}, token=self._token, body=body
                ) as answer:
                    if answer.status >= 300:
                        raise self._error_for(url, answer, backoff)
                    return receive(answer)
            except _RateLimitError as limit:
                if attempt == ATTEMPTS or limit.wait > _LONGEST_WAIT_SECONDS:
                    fix = "Try again then." if self._token else "Set GH_TOKEN for a higher limit."
                    problem = f"GitHub's rate limit holds for another {limit.wait:.0f} s"
                    raise InfrastructureError(f"{problem}. {fix}") from None
                self.on_wait(f"waiting {limit.wait:.0f} s for GitHub's rate limit")
                cancel.sleep(limit.wait)
            except http.NetworkError:
                if once or attempt == ATTEMPTS:
                    raise
                cancel.sleep(FIRST_PAUSE_SECONDS * backoff)

    def _error_for(self, url: str, answer: http.Response, backoff: int) -> Exception:
        said = ""
        with suppress(InfrastructureError):
            said = _decode(answer, _ErrorBody).message[:300]
        problem = f"{url} answered {answer.status}{f' ({said})' if said else ''}"
        if (
            answer.status in (403, 429)
            and (wait := _rate_limit_wait(answer, said, backoff)) is not None
        ):
            return _RateLimitError(wait)
        if answer.status >= 500 or not http.same_origin(answer.url, url):
            return http.NetworkError(problem)
        if answer.status not in (401, 403, 404):
            return RefusedError(f"{problem}.", answer.status)
        if not self._token:
            fix = "Set GH_TOKEN or GITHUB_TOKEN."
        elif needed := answer.headers.get("X-Accepted-GitHub-Permissions"):
            fix = f"The token needs the permission {needed}."
        else:
            fix = "Check that it exists, and that the token is valid and may use it."
        return RefusedError(f"{problem}. {fix}", answer.status)


class _ErrorBody(msgspec.Struct):
    message: str = ""


def _rate_limit_wait(answer: http.Response, said: str, backoff: int) -> float | None:
    """Return the seconds that a rate limit asks us to wait, or None for any other refusal."""
    after, reset = (answer.headers.get(name, "") for name in ("Retry-After", "X-RateLimit-Reset"))
    if after.isdecimal():
        return float(after)
    if answer.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return max(0.0, int(reset) - time.time()) + FIRST_PAUSE_SECONDS
    is_limit = answer.status == 429 or "rate limit" in said.lower()
    return _SECONDARY_LIMIT_SECONDS * backoff if is_limit else None


def _decode(answer: http.Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(answer.read(_ANSWER_BYTES), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        problem = f"{answer.url} does not answer as GitHub's API does ({error})"
        raise InfrastructureError(f"{problem}. Check GITHUB_API_URL.") from error
