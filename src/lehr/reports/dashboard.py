"""A W&B workspace whose panels show what some runs really logged."""

import json
import math
import re
from contextlib import closing
from pathlib import Path
from typing import Any

from lehr.errors import InputError, RunError
from lehr.files.atomic import write_output
from lehr.loggers.wandb_session import DEFAULT_PROJECT, Session, mode_of, user_settings, why_not_online
from lehr.reports.finding import Run
from lehr.reports.grouping import compare
from lehr.storage.metrics import read_metrics

_SECTIONS = {"val": "Validation", "train": "Training", "schedule": "Schedules", "speed": "Speed and memory"}
_SECTIONS["memory"] = _SECTIONS["speed"]


def build_workspace(runs: list[Run], entity: str | None, project: str | None) -> Any:
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as workspaces
    except ImportError:
        raise InputError("lehr dashboard needs wandb-workspaces: pip install wandb-workspaces") from None

    comparisons = compare(runs)
    samples = [group.runs[0] for comparison in comparisons for group in comparison.groups]
    logged = dict.fromkeys(name for run in samples for line in read_metrics(run.folder.metrics_path) for name in line)
    sections: dict[str, list[Any]] = {title: [] for title in ("Sweep", "Validation", "Test", *_SECTIONS.values())}
    for comparison in (comparison for comparison in comparisons if comparison.keys and comparison.monitor):
        columns = [*map(panels.Config, comparison.keys), panels.SummaryMetric(comparison.monitor)]
        plot = panels.ParallelCoordinatesPlot(columns=[panels.ParallelCoordinatesPlotColumn(metric=c) for c in columns])
        sections["Sweep"].append(plot)
    for name in (name for name in logged if name != "step"):
        kind = re.split("[/_]", name)[0]
        if kind == "test":
            sections["Test"].append(panels.BarPlot(title=name, metrics=[name]))
        else:
            sections.setdefault(_SECTIONS.get(kind, kind), []).append(panels.LinePlot(title=name, x="step", y=[name]))
    media = sorted({(path.suffix, f"media/{path.stem}") for run in samples for path in run.folder.media.glob("*")})
    sections["Pictures"] = [panels.MediaBrowser(title=key, media_keys=[key]) for kind, key in media if kind == ".png"]
    sections["Tables"] = [panels.WeavePanelSummaryTable(table_name=key) for kind, key in media if kind == ".csv"]
    logger, settings = runs[0].config.get("logger") or {}, user_settings()
    identities = [run.record["id"] for run in runs]
    return workspaces.Workspace(
        name=f"Lehr: {', '.join(dict.fromkeys(str(run.config.get('name')) for run in runs))}",
        entity=entity or logger.get("entity") or settings.entity or "",
        project=project or logger.get("project") or settings.project or DEFAULT_PROJECT,
        sections=[
            workspaces.Section(name=title, panels=found, is_open=True) for title, found in sections.items() if found
        ],
        runset_settings=workspaces.RunsetSettings(filters=workspaces.And(workspaces.Metric("ID").isin(identities))),
    )


class NotOnline(Exception):
    """Its message says why, to follow "W&B is"."""


def save_workspace(workspace: Any) -> str:
    """Save it to W&B, and return its address."""
    import wandb

    settings = user_settings()
    if (mode := mode_of(settings)) != "online":
        raise NotOnline(f"{mode} ({why_not_online(settings)})")
    with closing(Session(mode)) as session:
        try:
            if session.is_logged_in():
                api = wandb.Api(timeout=math.ceil(settings.init_timeout))
                workspace.entity = workspace.entity or api.default_entity
                return workspace.save().url
        except Exception as error:
            raise RunError(f"W&B did not save the workspace: {error}") from error
    raise NotOnline("not logged in")


def write_definition(workspace: Any, path: Path) -> None:
    view = workspace._to_model()
    specification = view.spec.model_dump(mode="json", by_alias=True, exclude_none=True)
    write_output(
        path, json.dumps({"name": workspace.name, "project": workspace.project, "spec": specification}, indent=2)
    )
