"""A download host on loopback, which can be told to misbehave."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer:
    """Serves `files` (path to bytes). Each function in `faults` answers one request instead."""

    def __init__(self):
        self.files = {}
        self.faults = []
        self.requests = []  # (path, headers)
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, path, content):
        self.files[path] = content.encode() if isinstance(content, str) else content
        return self.url + path

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        owner = self.server.owner
        owner.requests.append((self.path, self.headers))
        try:
            owner.faults.pop(0)(self) if owner.faults else self.serve()
        except ConnectionError:
            self.close_connection = True

    def serve(self, *, cut_after=None, ranges=True, headers=None):
        body = self.server.owner.files.get(self.path.partition("?")[0])
        if body is None:
            return self.answer(404)
        headers = {"ETag": f'"{hashlib.sha1(body).hexdigest()}"', **(headers or {})}
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if not (wanted and ranges):
            return self.answer(200, body, headers, cut_after)
        if self.headers.get("If-Match") != headers["ETag"]:
            return self.answer(412)
        start = int(wanted[1])
        headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return self.answer(206 if start < len(body) else 416, body[start:], headers, cut_after)

    def answer(self, status, body=b"", headers=None, cut_after=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut_after])

    def log_message(self, *_):
        pass
