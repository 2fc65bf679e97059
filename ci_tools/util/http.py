"""The one place that speaks HTTP. It follows redirects itself, so that tokens stay at home."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from ci_tools import __version__
from ci_tools.util import cancel
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.secrets import conceal_credentials_in

if TYPE_CHECKING:  # imported on use, since a warm run makes no request
    import urllib3

STALL_SECONDS = 30.0
_MOST_REDIRECTS = 10
_CHUNK_BYTES = 1 << 20


class NetworkError(InfrastructureError):
    """No whole answer came. Trying again may help."""


@dataclass(frozen=True)
class Response:
    """An answer whose body has not been read yet."""

    url: str
    status: int
    headers: Mapping[str, str]  # looked up in any case
    redirects: tuple[Mapping[str, str], ...]  # the headers of each redirect on the way
    _raw: "urllib3.BaseHTTPResponse"

    def chunks(self) -> Iterator[bytes]:
        with _as_network_error(self.url):
            # read1 returns what has arrived, so a cut connection loses none of it.
            while chunk := self._raw.read1(_CHUNK_BYTES):
                cancel.check()
                yield chunk

    def read(self, most_bytes: int) -> bytes:
        body = bytearray()
        for chunk in self.chunks():
            body += chunk
            if len(body) > most_bytes:
                raise InfrastructureError(f"{self.url} sent over {most_bytes:,} bytes.")
        return bytes(body)


@contextmanager
def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    token: str | None = None,
    body: bytes | None = None,
) -> Iterator[Response]:
    """Make one request, with no retry. `token` goes to the URL's own origin and nowhere else."""
    redirects: list[Mapping[str, str]] = []
    while True:
        cancel.check()
        conceal_credentials_in(url)
        sent = {"User-Agent": f"iree-ci/{__version__}", "Accept-Encoding": "identity"}
        sent |= headers or {}
        if token:
            sent["Authorization"] = f"Bearer {token}"
        with _as_network_error(url):
            raw = _pool_for(url).request(
                method,
                url,
                body=body,
                headers=sent,
                redirect=False,
                retries=False,
                preload_content=False,
                decode_content=False,
                timeout=STALL_SECONDS,
            )
        try:
            location = raw.get_redirect_location()
            if not location:
                yield Response(url, raw.status, raw.headers, tuple(redirects), raw)
                return
        finally:
            raw.close()
            raw.release_conn()
        redirects.append(raw.headers)
        if len(redirects) > _MOST_REDIRECTS:
            raise InfrastructureError(f"{url} redirects without end. Check the URL.")
        if not is_well_formed(location):
            raise InfrastructureError(f"{url} redirects to a malformed URL. Check the URL.")
        following = urljoin(url, location)
        if urlsplit(url).scheme == "https" and urlsplit(following).scheme != "https":
            raise InfrastructureError(f"{url} redirects away from HTTPS. Check the URL.")
        if not same_origin(url, following):
            token = None
        url = following


def is_well_formed(url: str) -> bool:
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False


def same_origin(one: str, other: str) -> bool:
    return urlsplit(one)[:2] == urlsplit(other)[:2]


@contextmanager
def _as_network_error(url: str) -> Iterator[None]:
    import urllib3

    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError) as error:
        # urllib3's own text can quote the whole URL, signature included.
        if isinstance(error, urllib3.exceptions.NameResolutionError):
            cause = "the host name does not resolve"
        elif isinstance(error, urllib3.exceptions.NewConnectionError):
            cause = "no connection could be made"
        elif isinstance(error, urllib3.exceptions.TimeoutError):
            cause = "the server stalled"
        elif isinstance(error, urllib3.exceptions.SSLError):
            cause = f"TLS failed ({error})"
        elif isinstance(error, urllib3.exceptions.ProtocolError):
            cause = "the connection was cut"
        else:
            cause = type(error).__name__
        raise NetworkError(f"{url}: {cause}") from None


def _pool_for(url: str) -> "urllib3.PoolManager":
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    return _pool(None if not proxy or proxy_bypass(parts.netloc) else proxy, parts.scheme)


@cache
def _pool(proxy: str | None, scheme: str) -> "urllib3.PoolManager":
    import ssl

    import urllib3

    context = ssl.create_default_context() if scheme == "https" else None
    if proxy is None:
        return urllib3.PoolManager(maxsize=8, ssl_context=context)
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login)
    return urllib3.ProxyManager(proxy, maxsize=8, ssl_context=context, proxy_headers=headers)
