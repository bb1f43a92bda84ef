"""As much of the Hugging Face hub as its client needs to download a model's files."""

import hashlib
import re
from pathlib import Path
from urllib.parse import unquote

from services.loopback import Reply, Server

NAME, TOKEN = "lab/tiny-bert", "hf_madeup"


class MockHub(Server):
    """It has the one model NAME. `status` and `cuts` make it fail. A mirror does not say what a 404 means."""

    def __init__(self):
        self.commits, self.names, self.requests = {}, {}, []
        self.is_gated, self.is_mirror, self.status, self.cuts = False, False, None, {}

    def publish(self, folder, name="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        self.names[name] = commit
        return commit

    def answer(self, method, path, headers, body):
        if not (found := re.fullmatch("/(.+)/resolve/([^/]+)/(.+)", path)):
            return Reply(404)
        self.requests.append(path)
        model, revision, file = map(unquote, found.groups())
        if self.status:
            return Reply(self.status)
        if model != NAME:
            return Reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if self.is_gated and headers["Authorization"] != f"Bearer {TOKEN}":
            return Reply(401, headers={"X-Error-Code": "GatedRepo"})
        if (commit := self.names.get(revision, revision)) not in self.commits:
            return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if (content := self.commits[commit].get(file)) is None:
            about = {} if self.is_mirror else {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            return Reply(404, headers=about)
        about = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest(), "Content-Length": len(content)}
        if method == "GET" and self.cuts.get(file):
            self.cuts[file] -= 1
            content = content[: len(content) // 2]
        return Reply(200, content, about)
