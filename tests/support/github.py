"""GitHub on loopback, laid out as an Enterprise Server. It holds clients to GitHub's rules."""

import hashlib
import io
import itertools
import json
import re
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

REPOSITORY = "team/kernels"
BOT = "github-actions[bot]"
WRITER, READER, PERSON, APP = "ghs_canwrite", "ghs_readonly", "ghp_aperson", "ghs_ofanapp"
_LOGINS = {WRITER: BOT, READER: BOT, PERSON: "ada", APP: "helper[bot]"}


class Refusal(Exception):
    def __init__(self, status, message, headers=None):
        self.answer = (status, {"message": message}, headers or {})


def zip_of(files, mode=0o100644):
    """`files` is a folder, a file, or names and contents."""
    if isinstance(files, Path):
        root = files if files.is_dir() else files.parent
        found = [it for it in (files, *files.rglob("*")) if it.is_file()]
        files = {str(path.relative_to(root)): path.read_bytes() for path in found}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            archive.writestr(member, content)
    return buffer.getvalue()


def sha(word):
    return hashlib.sha1(word.encode()).hexdigest()


class FakeGitHub:
    """Each function in `faults` sees the next request, and may raise a Refusal or return a
    function that changes the real answer. One that returns False waits for a later request."""

    def __init__(self, repository=REPOSITORY):
        self.repository = repository
        self.parents = {}  # each commit's, the first first
        self.branches = {}
        self.files = {}  # by commit and path
        self.pulls = {}
        self.comments = []
        self.checks = []
        self.statuses = []
        self.runs = []
        self.artifacts = []
        self.environments = {}
        self.reviews = {}  # of deployments, by run
        self.blobs = {}
        self.requests = []  # (method, path)
        self.storage_requests = []  # headers
        self.faults = []
        self.page_size = 100
        self.write_gap = 0.0  # writes closer than this meet the secondary limit
        self.limited = 0
        self._blocked_until = self._last_write = 0.0
        self._signatures = {}
        self._ids = itertools.count(1001)
        self.servers = [serve(self._api), serve(self._storage)]
        self.url, self.storage_url = (f"http://127.0.0.1:{it.server_port}" for it in self.servers)
        self.api_url = f"{self.url}/api/v3"

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def environment(self, token=WRITER):
        return {
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_API_URL": self.api_url,
            "GITHUB_REPOSITORY": self.repository,
            "GITHUB_TOKEN": token,
        }

    def add_pull(self, number, head, source=None, branch="change", base="0" * 40):
        self.pulls[number] = {
            "number": number,
            "head": {"sha": head, "ref": branch, "repo": {"full_name": source or self.repository}},
            "base": {"sha": base, "ref": "main", "repo": {"full_name": self.repository}},
            "merge_commit_sha": None,
        }
        return self.pulls[number]

    def add_comment(self, number, body, login):
        comment = {"id": next(self._ids), "issue": number, "body": body, "user": {"login": login}}
        comment["html_url"] = f"{self.url}/{self.repository}/pull/{number}#c{comment['id']}"
        self.comments.append(comment)
        return comment

    def add_run(self, head, event="push", source=None, branch="main", **fields):
        run = {
            "id": next(self._ids),
            "event": event,
            "head_sha": head,
            "head_branch": branch,
            "head_repository": {"full_name": source or self.repository},
            "conclusion": "success",
            "path": ".github/workflows/pkgci.yml",
            "pull_requests": [],
            **fields,
        }
        run["html_url"] = f"{self.url}/{self.repository}/actions/runs/{run['id']}"
        self.runs.append(run)
        return run

    def add_environment(self, name, reviewers=()):
        people = [{"type": "User", "reviewer": {"login": login}} for login in reviewers]
        rules = [{"type": "wait_timer", "wait_timer": 1}]
        if people:
            rules.append({"type": "required_reviewers", "reviewers": people})
        self.environments[name] = {"id": next(self._ids), "name": name, "protection_rules": rules}

    def add_review(self, run, environment, state="approved"):
        reviewed = [{"id": self.environments[environment]["id"], "name": environment}]
        review = {"state": state, "environments": reviewed, "user": {"login": "ada"}, "comment": ""}
        self.reviews.setdefault(run["id"], []).append(review)

    def add_artifact(self, run, name, files, **fields):
        assert not re.search(r'[":<>|*?\\/]', name)
        blob = files if isinstance(files, bytes) else zip_of(files)
        artifact = {
            "id": next(self._ids),
            "run": run["id"],
            "name": name,
            "size_in_bytes": len(blob),
            "expired": False,
            "digest": f"sha256:{hashlib.sha256(blob).hexdigest()}",
            **fields,
        }
        self.blobs[artifact["id"]] = blob
        self.artifacts.append(artifact)
        return artifact

    def limit_rate(self, seconds, *, primary=False):
        """Until that time has passed, every request is refused."""
        self._blocked_until, self._is_primary = int(time.time()) + seconds + 1, primary

    def refuse_for_an_hour(self, part):
        """The first request whose path holds `part` meets the primary rate limit."""

        def fault(method, path):
            if part in path:
                reset = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3600}
                raise Refusal(403, "API rate limit exceeded", reset)
            return False

        self.faults.append(fault)

    @property
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def _storage(self, method, url, headers, body):
        self.storage_requests.append(headers)
        artifact = self._signatures.pop(url.query, None)  # a link serves once
        if "Authorization" in headers or artifact is None:
            return 403, b"AuthenticationFailed", {}
        return 200, self.blobs[artifact], {}

    def _api(self, method, url, headers, body):
        self.requests.append((method, url.path))
        fault = self.faults[0] if self.faults else None
        try:
            after = fault and fault(method, url.path)
        except Refusal as refusal:
            self.faults.pop(0)
            return refusal.answer
        if fault and after is not False:
            self.faults.pop(0)
        try:
            answer = self._route(method, url, self._admit(method, headers), body)
        except Refusal as refusal:
            return refusal.answer
        return after(answer) if after else answer

    def _admit(self, method, headers):
        if not headers.get("User-Agent") or headers.get("X-GitHub-Api-Version") != "2022-11-28":
            raise Refusal(400, "A User-Agent and a known API version are required")
        token = headers.get("Authorization", "").removeprefix("Bearer ")
        if token and token not in _LOGINS:
            raise Refusal(401, "Bad credentials")
        if (left := self._blocked_until - time.time()) > 0:
            self.limited += 1
            if self._is_primary:
                reset = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": self._blocked_until}
                raise Refusal(403, "API rate limit exceeded", reset)
            raise Refusal(429, "secondary rate limit", {"retry-after": int(left) + 1})
        if method != "GET":
            if token in ("", READER):
                needs = {"X-Accepted-GitHub-Permissions": "pull_requests=write"}
                raise Refusal(403, "Resource not accessible by integration", needs)
            gap, self._last_write = time.time() - self._last_write, time.time()
            if gap < self.write_gap:
                self.limited += 1
                raise Refusal(403, "secondary rate limit", {"retry-after": 1})
        return token

    def _route(self, method, url, token, body):
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        if path == "/api/v3/user":
            _require(token == PERSON, 403, "Resource not accessible by integration")
            return 200, {"login": _LOGINS[token]}, {}
        inner = re.fullmatch(rf"/api/v3/(?:repos/{self.repository}|repositories/7)/(.*)", path)
        _require(inner, 404, "Not Found")
        match method, *inner[1].split("/"):
            case "GET", "actions", "artifacts", number, "zip":
                return self._redirect(_one(self.artifacts, number), token)
            case "GET", "contents", *parts:
                content = self.files.get((query["ref"], "/".join(parts)))
                _require(content is not None, 404, "Not Found")
                return 200, content, {}
            case "GET", *parts:
                found, key = self._read(parts, query)
                if isinstance(found, list):
                    return self._page(found, key, inner[1], query)
                return 200, found, {}
            case _, *parts:
                return 201, self._write(method, parts, token, json.loads(body)), {}

    def _read(self, parts, query):
        match parts:
            case ["pulls"]:
                return [it for it in self.pulls.values() if _label(it) == query["head"]], None
            case ["pulls", number] if int(number) in self.pulls:
                return self.pulls[int(number)], None
            case ["issues", number, "comments"]:
                return [it for it in self.comments if it["issue"] == int(number)], None
            case ["commits"]:
                return [{"sha": it} for it in self._ancestors(self._commit(query["sha"]))], None
            case ["commits", ref]:
                return {"sha": self._commit(ref)}, None
            case ["compare", span]:
                base, head = (self._ancestors(self._commit(it)) for it in span.split("..."))
                return {"merge_base_commit": {"sha": next(it for it in base if it in head)}}, None
            case ["actions", "runs"] | ["actions", "workflows", _, "runs"]:
                wanted = {
                    "path": f".github/workflows/{parts[2]}" if len(parts) > 2 else None,
                    "head_branch": query.get("branch"),
                    **{name: query.get(name) for name in ("head_sha", "event")},
                }
                return [
                    run
                    for run in reversed(self.runs)
                    if all(value in (None, run[name]) for name, value in wanted.items())
                ], "workflow_runs"
            case ["actions", "runs", number]:
                return _one(self.runs, number), None
            case ["environments", name] if name in self.environments:
                return self.environments[name], None
            case ["actions", "runs", number, "approvals"]:
                return self.reviews.get(int(number), []), None
            case ["actions", "runs", number, "artifacts"]:
                return [it for it in self.artifacts if it["run"] == int(number)], "artifacts"
        raise Refusal(404, "Not Found")

    def _write(self, method, parts, token, body):
        _require(len(body.get("body", "").encode()) <= 65536, 422, "Body is too long")
        match method, *parts:
            case "POST", "issues", number, "comments" if int(number) in self.pulls:
                return self.add_comment(int(number), body["body"], _LOGINS[token])
            case "PATCH", "issues", "comments", number:
                _one(self.comments, number).update(body=body["body"])
                return _one(self.comments, number)
            case "POST", "check-runs":
                _require(token != PERSON, 403, "You must authenticate via a GitHub App.")
                _require(body["name"] and len(body["head_sha"]) == 40, 422, "Invalid request")
                annotations = _annotations(body["output"])
                self.checks.append({"id": next(self._ids), **body, "annotations": annotations})
                return self.checks[-1]
            case "PATCH", "check-runs", number:
                _one(self.checks, number)["annotations"] += _annotations(body["output"])
                return _one(self.checks, number)
            case "POST", "statuses", commit:
                _require(body["state"] in ("success", "failure", "error"), 422, "Invalid state")
                _require(len(body["description"]) <= 140, 422, "description is too long")
                self.statuses.append({"sha": commit, **body})
                return self.statuses[-1]
        raise Refusal(404, "Not Found")

    def _page(self, items, key, path, query):
        size, page = min(int(query.get("per_page", 30)), self.page_size), int(query.get("page", 1))
        shown = items[(page - 1) * size : page * size]
        following = f"{self.api_url}/repositories/7/{path}?{urlencode(query | {'page': page + 1})}"
        links = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        return 200, {"total_count": len(items), key: shown} if key else shown, links

    def _redirect(self, artifact, token):
        _require(token, 401, "Requires authentication")
        _require(not artifact["expired"], 410, "Artifact has expired")
        signature = f"sig=hush{next(self._ids)}"
        self._signatures[signature] = artifact["id"]
        return 302, b"", {"Location": f"{self.storage_url}/blob?{signature}"}

    def _commit(self, ref):
        found = self.branches.get(ref) or next((it for it in self.parents if it.startswith(ref)), 0)
        _require(found, 404, "No commit found")
        return found

    def _ancestors(self, commit):
        line = [commit]
        for known in line:
            line += [parent for parent in self.parents.get(known, ()) if parent not in line]
        return line


def _require(condition, status, message):
    if not condition:
        raise Refusal(status, message)


def _one(items, number):
    found = [item for item in items if item["id"] == int(number)]
    _require(found, 404, "Not Found")
    return found[0]


def _label(pull):
    return f"{pull['head']['repo']['full_name'].partition('/')[0]}:{pull['head']['ref']}"


def _annotations(output):
    _require(output["title"] and len(output["summary"].encode()) <= 65535, 422, "Bad summary")
    _require(len(output["annotations"]) <= 50, 422, "No more than 50 annotations")
    for it in output["annotations"]:
        _require(it["annotation_level"] in ("notice", "warning", "failure"), 422, "Bad level")
        _require(it["path"] and 1 <= it["start_line"] <= it["end_line"] < 2**31, 422, "Bad place")
        _require(len(it["title"]) <= 255 and 0 < len(it["message"]) <= 65535, 422, "Bad text")
    return output["annotations"]


def serve(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, headers = answer(self.command, urlsplit(self.path), self.headers, sent)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_PATCH = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server
