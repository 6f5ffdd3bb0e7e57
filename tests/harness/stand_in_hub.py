"""As much of the Hugging Face Hub as its client needs, on loopback. It also serves as a proxy to itself."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c0" * 20
TOKEN = "hf_secret"
CHUNK_BYTES = 1 << 20


@dataclass
class File:
    """Its content is `start`, and then bytes of 1 up to `size`."""

    start: bytes
    size: int = 0

    def __post_init__(self):
        self.size = max(self.size, len(self.start))
        self.etag = hashlib.sha256(self.start + b"%d" % self.size).hexdigest()

    def chunks(self, begin, end):
        for at in range(begin, end, CHUNK_BYTES):
            size = min(CHUNK_BYTES, end - at)
            yield self.start[at : at + size].ljust(size, b"\1")


@dataclass
class Request:
    method: str
    target: str
    token: str


class Hub:
    def __init__(self):
        #: By repository, such as `a/b` or `datasets/a/b`, and then by name.
        self.repositories = {}
        self.requests = []
        self.sent_bytes = 0
        # As on the real Hub, large files come from another origin.
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.05]).start()

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    def answer(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        hub.requests.append(Request(self.command, self.path, token))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if found := re.fullmatch(r"/storage/(.+?)/resolve/\w+/(.+)", path):
            self.send_file(hub.repositories[found[1]][found[2]], {})
        elif token != TOKEN:
            self.reply(401)
        elif self.command not in ("GET", "HEAD"):
            self.reply(200, body=json.dumps({"url": f"{hub.url}/a/new"}).encode())
        elif found := re.fullmatch(r"/(.+?)/resolve/\w+/(.+)", path):
            self.resolve(hub.repositories.get(found[1], {}).get(found[2]), found[2], path)
        elif found := re.fullmatch(r"/api/models/([^/]+/[^/]+)(/tree/.*|/revision/.*)?", path):
            self.describe(found[1], hub.repositories[found[1]], found[2] or "")
        else:
            self.reply(404)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def describe(self, model, files, view):
        if not view.startswith("/tree/"):
            answer = {"id": model, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, body=json.dumps(answer).encode())
        # Each page has one file, so that every listing needs the link to the next.
        page = int(self.path.partition("page=")[2] or 0)
        listed = [{"type": "file", "path": name, "size": file.size, "oid": file.etag} for name, file in files.items()]
        following = f'<{self.server.hub.url}/api/models/{model}{view}?page={page + 1}>; rel="next"'
        self.reply(200, {"Link": following} if listed[page + 1 :] else {}, json.dumps([listed[page]]).encode())

    def resolve(self, file, name, path):
        if file is None:
            self.reply(404, {"X-Repo-Commit": COMMIT, "X-Error-Code": "EntryNotFound"})
        elif name.endswith(".json"):
            self.send_file(file, {"X-Repo-Commit": COMMIT})
        else:
            linked = {"X-Linked-Etag": f'"{file.etag}"', "X-Linked-Size": file.size, "X-Repo-Commit": COMMIT}
            self.reply(302, {"Location": f"{self.server.hub.storage_url}/storage{path}", **linked})

    def send_file(self, file, headers):
        part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        begin, end = (int(part[1]), min(int(part[2]) + 1, file.size)) if part else (0, file.size)
        self.reply(206 if part else 200, {"ETag": f'"{file.etag}"', "Content-Length": end - begin, **headers})
        for chunk in file.chunks(begin, end) if self.command == "GET" else ():
            self.server.hub.sent_bytes += len(chunk)
            self.wfile.write(chunk)
