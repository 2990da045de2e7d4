"""The first page: the champion, the data, the schedules, and what is running."""

import time
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from perdure.components.reports import plots
from perdure.components.schedule_state import saved_schedules
from perdure.core.errors import InputError
from perdure.core.files import read_cached_json
from perdure.ui.site import Site

_REIGNS = 50


def overview(site: Site, request: Request) -> Response:
    workspace, registry = site.workspace, site.registry
    metric, champion = workspace.settings()[1].gate.metric, registry.champion()
    scores = {run["version"]: run["metrics"][metric] for run in site.listed([metric])}
    reigns = [e for e in registry.history() if e.action != "refuse" and e.champion][-_REIGNS:]
    figure = plots.steps(
        [e.time for e in reigns],
        [scores.get(e.champion) for e in reigns],
        [f"v{e.champion}" for e in reigns],
        metric,
    )
    return site.page(
        request,
        "overview.html",
        title="Overview",
        champion=champion,
        report=champion and champion.metrics(),
        since=reigns[-1] if reigns else None,
        figure={metric: figure},
        data_hash=workspace.data_hash(),
        checks=read_cached_json(workspace.reports / "validation" / "summary.json"),
        schedules=saved_schedules(workspace),
        **_jobs(site),
    )


def jobs(site: Site, request: Request) -> Response:
    return site.page(request, "jobs.html", **_jobs(site))


def _jobs(site: Site) -> dict[str, Any]:
    tracker, found = site.registry.tracker, []
    for run in tracker.search("attributes.status = 'RUNNING'", 50):
        last = tracker.last_report(run)
        found.append(
            {
                "run_id": run.id,
                "name": run.record.info.run_name,
                "is_grid": run.tags.get("kind") == "ablation",
                "step": last and last[0],
                "steps": run.record.data.params.get("train.steps"),
                "loss": run.record.data.metrics.get("train/loss"),
                "quiet": time.time() - (last[1] if last else run.record.info.start_time) / 1000,
            }
        )
    return {"jobs": found, "busy": site.workspace.is_running()}


def validation(site: Site, _: Request) -> Response:
    page = site.workspace.reports / "validation" / "index.html"
    if not page.is_file() or not page.resolve().is_relative_to(site.workspace.root):
        raise InputError("The data has not been checked yet. Run `perdure retrain`.")
    return HTMLResponse(page.read_bytes())
