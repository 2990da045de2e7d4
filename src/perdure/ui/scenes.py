"""The pages that show where two models differ."""

from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from perdure.components.reports.gallery import view_url
from perdure.components.tracking import Run
from perdure.ui.runs import paged
from perdure.ui.site import Site


def _chosen(site: Site, request: Request) -> dict[str, Any]:
    """The runs that were asked for. By default, the champion and the newest other version."""
    versions, champion = site.registry.versions(), site.registry.champion()
    titles = {version.run.id: f"version {version.number}" for version in reversed(versions)}
    if "run" in request.query_params:
        runs = site.runs(request)
        runs = [runs[0], runs[-1]][: len(runs)]
    else:
        first = [v for v in versions if champion and v.number == champion.number]
        pair = [*first, *reversed([v for v in versions if v not in first])][:2]
        runs = [version.run for version in sorted(pair, key=lambda version: version.number)]
    titles |= {run.id: titles.get(run.id, f"run {run.id[:8]}") for run in runs}
    if champion is not None:
        titles[champion.run.id] += " (champion)"
    return {"runs": runs, "titles": titles, "chosen": urlencode([("run", run.id) for run in runs])}


def listing(site: Site, request: Request) -> Response:
    chosen = _chosen(site, request)
    ranking = site.gallery().ranking(chosen["runs"]) if chosen["runs"] else None
    metric, title = site.workspace.settings()[1].gate.metric, site.task.viewer.capitalize()
    return site.page(
        request,
        "scenes.html",
        title=title,
        metric=metric,
        scored=ranking is not None,
        **chosen,
        **paged(request, ranking or []),
    )


def scene(site: Site, request: Request) -> Response:
    chosen, item = _chosen(site, request), request.query_params.get("item", "")
    sources: list[tuple[str, Run | None]] = [("Ground truth", None)]
    sources += [(chosen["titles"][run.id], run) for run in chosen["runs"]]
    panels = [{"title": title, "url": view_url(item, run)} for title, run in sources]
    return site.page(
        request, "scene.html", title=item, viewer=site.task.viewer, panels=panels, **chosen
    )


def view(site: Site, request: Request) -> Response:
    item, gallery = request.query_params.get("item", ""), site.gallery()
    if "run" not in request.query_params:
        return Response(gallery.view(item, None))
    with site.working:
        return Response(gallery.view(item, site.runs(request)[0]))


def score(site: Site, request: Request) -> Response:
    exam, runs = site.exam, site.runs(request)
    with site.workspace.data_lock():
        for run in runs:
            exam.scores(run, f"run {run.id[:8]}")
    target = "/scenes" if request.state.form.get("then") == "/scenes" else "/compare"
    return RedirectResponse(f"{target}?{urlencode([('run', run.id) for run in runs])}", 303)
