"""As much of a W&B server as its client needs. It puts each line of a history at the offset that it came with."""

import base64
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

from services.loopback import Reply, Server

KEY = "0123456789" * 4
_HISTORY, _SUMMARY, _EVENTS = "wandb-history.jsonl", "wandb-summary.json", "wandb-events.jsonl"


@dataclass
class StoredRun:
    fields: dict = field(default_factory=dict)
    streams: dict = field(default_factory=lambda: defaultdict(dict))
    exit_code: int | None = None

    def lines(self, name):
        return [line for _, line in sorted(self.streams[name].items())]

    @property
    def history(self):
        return list(map(json.loads, self.lines(_HISTORY)))

    @property
    def summary(self):
        return json.loads(self.lines(_SUMMARY)[-1]) if self.streams[_SUMMARY] else {}

    @property
    def config(self):
        return {key: each["value"] for key, each in json.loads(self.fields["config"]).items()}


class MockWandb(Server):
    """`runs` are by entity/project/id. The user is "me", who is also in the team "lab"."""

    def __init__(self):
        self.runs, self.views, self.uploads, self.requests = {}, [], {}, 0
        self.artifacts, self.is_cut = [], False

    def answer(self, method, path, headers, body):
        self.requests += 1
        if self.is_cut:
            return None
        if method == "PUT":
            self.uploads[path] = body
            return Reply()
        if headers["Authorization"] != "Basic " + base64.b64encode(f"api:{KEY}".encode()).decode():
            return _json({"errors": [{"message": "no such key"}]}, 401)
        request = json.loads(body)
        if found := re.fullmatch("/files/(.+)/file_stream", path):
            return self._append(self.runs[found[1]], request)
        operation = re.search(r"(?:query|mutation)\s+(\w+)", request["query"])[1]
        variables = {name: value for name, value in (request.get("variables") or {}).items() if value is not None}
        if (variables.get("entity") or variables.get("entityName") or "me") not in ("me", "lab"):
            return _json({"errors": [{"message": "permission denied"}]}, 403)
        return _json({"data": getattr(self, operation)(**variables)})

    def _append(self, run, request):
        for name, chunk in (request.get("files") or {}).items():
            run.streams[name] |= dict(enumerate(chunk["content"], chunk["offset"]))
        run.exit_code = request.get("exitcode", 0) if request.get("complete") else run.exit_code
        return _json({"exitcode": None, "limits": {}})

    def Viewer(self):
        user = {"id": "1", "entity": "me", "username": "me", "name": "me", "email": None, "admin": False}
        return {"viewer": user | {"flags": "{}", "deletedAt": None, "teams": {"edges": []}, "apiKeys": None}}

    GetViewer = GetDefaultEntity = Viewer

    def ServerFeaturesQuery(self):
        return {"serverInfo": {"features": []}}

    def RunResumeStatus(self, name, project, entity=""):
        if (run := self.runs.get(f"{entity or 'me'}/{project}/{name}")) is None:
            return {"model": {"bucket": None}}
        bucket = {"id": name, "name": name, "config": run.fields.get("config"), "wandbConfig": '{"t": 1}'}
        bucket |= {"summaryMetrics": json.dumps(run.summary), "logLineCount": 0}
        for kind, stream in (("history", _HISTORY), ("events", _EVENTS)):
            bucket |= {f"{kind}LineCount": len(run.lines(stream)), f"{kind}Tail": json.dumps(run.lines(stream)[-1:])}
        return {"model": {"bucket": bucket}}

    def UpsertBucket(self, name, project, entity="", **fields):
        run = self.runs.setdefault(f"{entity or 'me'}/{project}/{name}", StoredRun())
        run.fields |= fields
        bucket = {"id": name, "name": name, "displayName": run.fields.get("displayName")}
        bucket |= {"project": {"name": project, "entity": {"name": entity or "me"}}}
        return {"upsertBucket": {"bucket": bucket | {"historyLineCount": len(run.history)}}}

    def RunStoppedStatus(self, **_):
        return {"project": {"run": {"stopped": False}}}

    def CreateRunFiles(self, run, files, **_):
        files = [{"name": name, "uploadUrl": f"{self.url}/uploads/{run}/{name}"} for name in files]
        return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": files}}

    def CreateArtifact(self, **fields):
        """A table is also an artifact. This says that the server has its content already."""
        self.artifacts.append(fields.get("input", fields))
        artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
        return {"createArtifact": {"artifact": artifact}}

    def ArtifactType(self, **_):
        return {"project": None}

    def OrganizationCoreWeaveOrganizationID(self, **_):
        return {"entity": None}

    def UpsertView2(self, **view):
        self.views.append(view)
        return {"upsertView": {"view": {"id": "1", "name": view["name"]}, "inserted": True}}


def _json(content, status=200):
    return Reply(status, json.dumps(content).encode(), {"Content-Type": "application/json"})
