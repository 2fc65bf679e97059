import base64
import hashlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from ci_tools.model.case import LocalFile, RemoteFile
from ci_tools.toolchain.cache import download
from ci_tools.toolchain.cache import store as cache_module
from ci_tools.toolchain.cache.artifacts import ArtifactStore
from ci_tools.toolchain.cache.store import Cache
from ci_tools.util import cancel, http
from ci_tools.util.errors import InfrastructureError
from tests.support.cli import write

DATA = random.Random(0).randbytes(600_000)
SHA256 = hashlib.sha256(DATA).hexdigest()


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def get(own_cache):
    def fetch(file, **options):
        with Cache(own_cache) as cache:
            return ArtifactStore(cache, **options).get(
                RemoteFile(file) if isinstance(file, str) else file
            )

    return fetch


def cut(after, **options):
    return lambda request: request.serve(cut_after=after, **options)


def ranges(server):
    return [headers["Range"] for _, headers in server.requests]


def test_a_warm_cache_needs_no_network_and_no_hashing(server, get, monkeypatch):
    url = server.add("/w.irpa", DATA)
    local = write("local.bin", "x" * 600_000)
    first = get(url), get(LocalFile(str(local)))
    assert (first[0].sha256, first[0].path.suffix) == (SHA256, ".irpa")
    monkeypatch.setattr(cache_module, "sha256_of_file", None)
    assert (get(url), get(LocalFile(str(local)))) == first
    assert len(server.requests) == 1


def test_an_edited_local_file_is_noticed_even_with_its_old_time_stamp(get):
    local = write("local.bin", "x" * 600_000)
    before, stat = get(LocalFile(str(local))), local.stat()
    local.write_text("y" * 600_000)
    os.utime(local, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert get(LocalFile(str(local))).sha256 != before.sha256


def test_equal_content_is_stored_once(server, get):
    assert get(server.add("/a.bin", DATA)).path == get(server.add("/b.bin", DATA)).path


def test_a_cut_connection_is_resumed_for_as_long_as_it_gets_further(server, get):
    server.faults = [cut(50_000)] * 8
    assert get(server.add("/w", DATA)).path.read_bytes() == DATA
    assert ranges(server) == [None, *(f"bytes={50_000 * step}-" for step in range(1, 9))]


def test_the_next_run_resumes_what_this_one_gave_up_on(server, get):
    url = server.add("/w", DATA)
    server.faults = [cut(1000)] + [lambda request: request.answer(503)] * 4
    with pytest.raises(InfrastructureError, match="answered 503, after 5 attempts"):
        get(url)
    assert get(url).sha256 == SHA256 and ranges(server)[-1] == "bytes=1000-"


def test_a_server_that_ignores_ranges(server, get):
    server.faults = [cut(1000), lambda request: request.serve(ranges=False)]
    assert get(server.add("/w", DATA)).path.read_bytes() == DATA


@pytest.mark.parametrize("honours_conditions", [True, False])
def test_a_file_that_changes_mid_resume_is_never_spliced(server, get, honours_conditions):
    def change(request):
        server.add("/w", DATA[::-1])
        if honours_conditions:
            return request.serve()
        span = f"bytes 1000-{len(DATA) - 1}/{len(DATA)}"
        return request.answer(206, DATA[::-1][1000:], {"Content-Range": span, "ETag": '"new"'})

    server.faults = [cut(1000), change]
    assert get(server.add("/w", DATA)).path.read_bytes() == DATA[::-1]


def test_a_server_that_stalls(server, get, monkeypatch):
    monkeypatch.setattr(http, "STALL_SECONDS", 1.0)
    server.faults = [lambda request: (request.serve(cut_after=1000), server.closing.wait())]
    assert get(server.add("/w", DATA)).sha256 == SHA256 and ranges(server)[1] == "bytes=1000-"


def test_rate_limits_are_waited_out(server, get, monkeypatch):
    pauses = []
    monkeypatch.setattr(cancel, "sleep", pauses.append)
    server.faults = [
        lambda request: request.answer(429, headers={"Retry-After": "7"}),
        lambda request: request.answer(429, headers={"RateLimit": '"api";r=0;t=11'}),
        lambda request: request.answer(500),
    ]
    assert get(server.add("/w", DATA)).sha256 == SHA256 and pauses[:2] == [7, 11]


def test_a_missing_file_is_asked_for_once_and_its_signature_is_not_shown(server, get):
    with pytest.raises(InfrastructureError, match="answered 404") as caught:
        get(f"{server.url}/w?sig=secret")
    assert len(server.requests) == 1 and "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "claim",
    [{"Content-MD5": base64.b64encode(bytes(16)).decode()}, {"X-Linked-Etag": f'"{"0" * 64}"'}],
)
def test_the_checksum_that_a_host_gives_is_checked(server, get, claim):
    server.faults = [lambda request: request.serve(headers=claim)] * 5
    with pytest.raises(InfrastructureError, match="does not match the"):
        get(server.add("/w", DATA))


def test_a_wrong_pin_is_refused_and_nothing_is_published(server, get):
    url = server.add("/w", DATA)
    with pytest.raises(InfrastructureError, match=f"{SHA256}, but is pinned"):
        get(RemoteFile(url, "0" * 64))
    with pytest.raises(InfrastructureError, match="--offline"):
        get(url, offline=True)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("\n<!DOCTYPE html><title>Sign in</title>", "HTML"),
    ],
)
def test_impostors_are_named(server, get, content, named):
    for file in (
        RemoteFile(server.add("/w.irpa", content)),
        LocalFile(str(write("w.irpa", content))),
    ):
        with pytest.raises(InfrastructureError, match=named):
            get(file)


def test_a_stand_in_from_a_mirror_never_answers_for_the_real_url(server, get, tmp_path):
    server.add("/models/w", DATA)
    url = "https://weights.invalid/w"
    assert get(url, mirrors=[f"https://weights.invalid={server.url}/models"]).sha256 == SHA256
    assert (
        get(url, mirrors=[f"https://weights.invalid={write('w', 'x').parent}"]).path
        == tmp_path / "w"
    )
    with pytest.raises(InfrastructureError, match="not in the cache"):
        get(url, offline=True)


def test_concurrent_jobs_download_once(server, get):
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(get, [server.add("/w", DATA)] * 8))
    assert len(found) == len(server.requests) == 1


def test_a_damaged_entry_is_fetched_again(server, get):
    url = server.add("/w", DATA)
    get(url).path.write_bytes(DATA[::-1])
    assert get(url).path.read_bytes() == DATA


def test_a_file_too_large_for_one_request_is_fetched_in_pieces(server, get, monkeypatch):
    def at_most_a_piece(request):
        first, _, last = request.headers.get("Range", "-").removeprefix("bytes=").partition("-")
        if not last:
            return request.answer(400)
        piece = DATA[int(first) : int(last) + 1]
        served = f"bytes {first}-{int(first) + len(piece) - 1}/{len(DATA)}"
        return request.answer(206, piece, {"ETag": '"1"', "Content-Range": served})

    monkeypatch.setattr(download, "_PIECE_BYTES", 100_000)
    server.faults = [at_most_a_piece] * 7
    assert get(server.add("/w.irpa", b"")).sha256 == SHA256


def test_a_host_that_forbids_is_answered_with_a_mirror_and_not_a_token(server, get):
    server.faults = [lambda request: request.answer(403)]
    with pytest.raises(InfrastructureError, match="--mirror") as raised:
        get(server.add("/w.irpa", DATA))
    assert "HF_TOKEN" not in str(raised.value)
