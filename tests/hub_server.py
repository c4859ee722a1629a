"""A server on loopback that speaks enough of the hub's protocol for the real client."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Repository:
    revisions: dict = field(default_factory=dict)  # a branch or commit → (commit, files)
    token: str | None = None  # gated, where set
    private: bool = False

    @property
    def files(self):
        return self.revisions.get("main", ("", {}))[1]

    def commit(self, files, branch="main", commit=None):
        files = self.files | files
        commit = commit or hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[branch] = self.revisions[commit] = commit, files
        return commit


class HubServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.downloads = {}, []
        self.troubles = []  # statuses for the next requests; None lets one through
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def repository(self, name):
        return self.repositories.setdefault(name, Repository())

    def server_close(self):
        self.shutdown()
        super().server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if repository := self.server.repositories.get(self.path.removeprefix("/api/models/")):
            return self.answer(200, json.dumps({"id": "", "private": repository.private}).encode())
        troubles = self.server.troubles if "/resolve/" in self.path else []
        if troubles and (status := troubles.pop(0)):
            return self.answer(status)
        match = re.fullmatch(r"/(.+?)/resolve/([^/]+)/(.+)", self.path)
        if not match or not (repository := self.server.repositories.get(match[1])):
            return self.answer(401, code="RepoNotFound")
        if repository.token and self.headers["Authorization"] != f"Bearer {repository.token}":
            return self.answer(401, code="GatedRepo")
        if match[2] not in repository.revisions:
            return self.answer(404, code="RevisionNotFound")
        commit, files = repository.revisions[match[2]]
        if match[3] not in files:
            return self.answer(404, code="EntryNotFound", headers={"X-Repo-Commit": commit})
        if self.command == "GET":
            self.server.downloads.append(match[3])
        data = files[match[3]]
        return self.answer(
            200,
            data,
            headers={"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'},
        )

    def do_HEAD(self):
        self.do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.headers["Authorization"]:
            return self.answer(401)
        reply = {}
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            if name not in self.server.repositories:
                self.server.repository(name).commit({})
                self.server.repository(name).private = (
                    asked.get("private") or asked.get("visibility") == "private"
                )
            reply = {"url": f"{self.server.url}/{name}"}
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            reply = {
                "files": [
                    {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False}
                    for f in files
                ]
            }
        elif match := re.fullmatch(r"/api/models/(.+)/commit/(.+)", self.path):
            added = [
                line["value"]
                for line in map(json.loads, body.splitlines())
                if line["key"] == "file"
            ]
            commit = self.server.repository(match[1]).commit(
                {f["path"]: base64.b64decode(f["content"]) for f in added}
            )
            reply = {
                "commitUrl": f"{self.server.url}/{match[1]}/commit/{commit}",
                "commitOid": commit,
            }
        return self.answer(200, json.dumps(reply).encode())

    def answer(self, status, body=b"{}", code=None, headers=None):
        self.send_response(status)
        for name, value in (
            {"Content-Length": len(body), "X-Error-Code": code} | (headers or {})
        ).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass
