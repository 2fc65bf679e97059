"""Streams one URL into a part file: resumed, retried and checked against what the host claims."""

import base64
import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ci_tools.toolchain.cache.store import Cache
from ci_tools.util import cancel, http
from ci_tools.util.errors import InfrastructureError
from ci_tools.util.files import key_of, sha256_of_file

ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 120.0
_MOST_RESUMES = 1000
_PIECE_BYTES = 16 << 30  # for a host that will not send more at once: Hugging Face, above 50 GB
_TOO_LARGE = (400, 413)
_COMPRESSIONS = ("gzip", "deflate", "br", "zstd")
_TRANSIENT = (408, 429, 500, 502, 503, 504)
# Anonymous Azure requests otherwise get the 2009 protocol, which cannot resume.
_AZURE_VERSION = {"x-ms-version": "2021-08-06"}

OnProgress = Callable[[int, int | None], None]  # bytes so far, and in all


@dataclass
class _RetryError(Exception):
    problem: str
    wait: float = 0.0


class _MaybeTooLargeError(Exception):
    """The host refused to send a whole file, and may yet send it in pieces."""


def download(url: str, part: Path, cache: Cache, on_progress: OnProgress) -> str:
    """Fill `part`, keeping what an earlier attempt left there, and return its SHA-256."""
    failures = furthest = 0
    in_pieces = False
    for _ in range(_MOST_RESUMES):
        try:
            return _attempt(url, part, cache, on_progress, in_pieces=in_pieces)
        except _MaybeTooLargeError:
            in_pieces = True
            continue
        except http.NetworkError as error:
            trouble = _RetryError(str(error))
        except _RetryError as error:
            trouble = error
        # A long download over a poor link goes on for as long as each attempt gets further.
        reached = part.stat().st_size if part.exists() else 0
        failures = 1 if reached > furthest else failures + 1
        furthest = max(furthest, reached)
        if failures >= ATTEMPTS:
            break
        pause = max(trouble.wait, FIRST_PAUSE_SECONDS * 2 ** (failures - 1))
        cancel.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
    raise InfrastructureError(
        f"{trouble.problem}, after {failures} attempts. Check the network, or use --mirror."
    )


def _attempt(
    url: str, part: Path, cache: Cache, on_progress: OnProgress, *, in_pieces: bool
) -> str:
    version_note = key_of("partial", url)
    version = cache.recall(version_note, str)
    offset = part.stat().st_size if version and part.exists() else 0
    headers = dict(_AZURE_VERSION)
    if offset and version:
        # Azure does not list If-Range, so the condition is a hard one.
        condition = "If-Unmodified-Since" if version.endswith(" GMT") else "If-Match"
        headers |= {"Range": f"bytes={offset}-", condition: version}
    if in_pieces:
        headers["Range"] = f"bytes={offset}-{offset + _PIECE_BYTES - 1}"
    with http.request("GET", url, headers=headers, token=_token_for(url)) as response:
        if in_pieces and not offset and response.status == 206:
            part.write_bytes(b"")
            cache.note(version_note, version := _version_of(response))
        if (offset and response.status in (412, 416)) or (
            "Range" in headers and response.status == 206
        ):
            served = re.fullmatch(
                r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", "")
            )
            if not served or int(served[1]) != offset or _version_of(response) != version:
                part.unlink()
                raise _RetryError(f"{url} changed while it was being fetched")
            total: int | None = int(served[2])
        elif response.status == 200:
            length = response.headers.get("Content-Length", "")
            offset, total = 0, int(length) if length.isdecimal() else None
            part.write_bytes(b"")
            cache.note(version_note, _version_of(response))
        elif response.status in _TOO_LARGE and not in_pieces:
            raise _MaybeTooLargeError
        else:
            raise _refusal(url, response)
        if (encoding := response.headers.get("Content-Encoding", "")) in _COMPRESSIONS:
            problem = f"{url} is sent compressed ({encoding}), though we asked otherwise"
            raise InfrastructureError(f"{problem}. Store it uncompressed, or use --mirror.")
        digest = _receive(response, part, offset, total, on_progress)
        if checksum := _disagreement(response, part, digest):
            part.unlink()
            raise _RetryError(f"{url} does not match {checksum}")
    return digest


def _receive(
    response: http.Response, part: Path, offset: int, total: int | None, on_progress: OnProgress
) -> str:
    digest = hashlib.sha256()
    received = offset
    with part.open("ab") as stream:
        for chunk in response.chunks():
            stream.write(chunk)
            digest.update(chunk)
            received += len(chunk)
            on_progress(received, total)
    if total is not None and received != total:
        raise _RetryError(f"{response.url} ended at byte {received:,} of {total:,}")
    return sha256_of_file(part) if offset else digest.hexdigest()


def _disagreement(response: http.Response, part: Path, digest: str) -> str | None:
    """Return which of the host's own checksums the file fails, if any."""
    for headers in (*response.redirects, response.headers):
        linked = headers.get("X-Linked-Etag", "").removeprefix("W/").strip('"')
        if re.fullmatch(r"[0-9a-f]{64}", linked) and linked != digest:
            return "the SHA-256 that its host gives"
    claimed = response.headers.get(
        "Content-MD5" if response.status == 200 else "x-ms-blob-content-md5"
    )
    if claimed:
        with part.open("rb") as stream:
            md5 = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
        if base64.b64encode(md5.digest()).decode() != claimed:
            return "the MD5 that its host gives"
    return None


def _version_of(response: http.Response) -> str:
    """Return what shows that two ranges belong to one file. A weak ETag does not."""
    etag = response.headers.get("ETag", "")
    return etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified", "")


def _refusal(url: str, response: http.Response) -> Exception:
    code = response.headers.get("X-Error-Code") or response.headers.get("x-ms-error-code")
    problem = f"{url} answered {response.status}{f' ({code})' if code else ''}"
    if response.status in _TRANSIENT:
        asked = re.fullmatch(r"(\d+)", response.headers.get("Retry-After", "")) or re.search(
            r"\bt=(\d+)", response.headers.get("RateLimit", "")
        )
        return _RetryError(problem, float(asked[1]) if asked else 0.0)
    fix = "Check the URL."
    if response.status in (401, 403, 409, 410):  # Azure says 409 once public access is turned off
        fix = "The host may have closed or moved it. Check the URL, or fetch a copy with --mirror."
    if response.status in (401, 403) and _is_hugging_face(url):
        fix = "Check the URL; a gated Hugging Face model needs HF_TOKEN."
    return InfrastructureError(f"{problem}. {fix}")


def _token_for(url: str) -> str | None:
    return os.environ.get("HF_TOKEN") if _is_hugging_face(url) else None


def _is_hugging_face(url: str) -> bool:
    return urlsplit(url)[:2] == ("https", "huggingface.co")
