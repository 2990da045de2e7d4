"""The pages of runs and grids."""

from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from perdure.components.reports.comparison import comparison_page, grid_page
from perdure.components.reports.saving import GRID_RESULT, report_runs
from perdure.components.runs import find_run
from perdure.ui.site import Site

PAGE = 100


def paged(request: Request, rows: list[Any]) -> dict[str, Any]:
    pages, asked = max(-(-len(rows) // PAGE), 1), request.query_params.get("page", "1")
    number = min(max(int(asked), 1), pages) if asked.isdecimal() and len(asked) < 9 else 1

    def link(**changes: object) -> str:
        kept = [
            (k, v) for k, v in request.query_params.multi_items() if k not in (*changes, "page")
        ]
        return f"?{urlencode([*kept, *changes.items()])}"

    shown = rows[(number - 1) * PAGE : number * PAGE]
    return {"rows": shown, "total": len(rows), "number": number, "pages": pages, "link": link}


def listing(site: Site, request: Request) -> Response:
    query, metrics = request.query_params, list(site.task.headline[:4])
    everything = [run | run["metrics"] for run in site.listed(metrics) if run["kind"] != "ablation"]
    words, rows = query.get("q", "").lower().split(), everything
    for key in (key for key in ("status", "kind", "parent") if query.get(key)):
        rows = [run for run in rows if run[key] == query[key]]
    if words:
        texts = (
            f"{r['name']} {r['run_id']} {r['data_hash']} v{r['version']}".lower() for r in rows
        )
        rows = [run for run, text in zip(rows, texts, strict=True) if all(w in text for w in words)]
    columns = ["name", "status", "version", *metrics, "started", "seconds", "data_hash"]
    sort = query.get("sort", "-started")
    key = sort.lstrip("-") if sort.lstrip("-") in columns else "started"
    present = sorted(
        (r for r in rows if r[key] is not None), key=lambda r: r[key], reverse=sort[:1] == "-"
    )
    choices = {
        key: sorted({run[key] or "" for run in everything} - {""}) for key in ("status", "kind")
    }
    return site.page(
        request,
        "runs.html",
        title="Runs",
        metrics=metrics,
        columns=columns,
        sort=sort,
        choices=choices,
        aliases=site.registry.aliases(),
        **paged(request, present + [run for run in rows if run[key] is None]),
    )


def compare(site: Site, request: Request) -> Response:
    runs = site.runs(request)
    if "picked" in request.query_params:
        # A form lists them as the table does. The champion, or else the oldest, is the baseline.
        champion = site.registry.champion()
        runs.sort(
            key=lambda run: (run.id != (champion and champion.run.id), run.record.info.start_time)
        )
        return RedirectResponse(f"/compare?{urlencode([('run', run.id) for run in runs])}", 303)
    return site.page(request, "compare.html", **comparison_page(site.registry, site.task, runs))


def report(site: Site, request: Request) -> Response:
    with site.working:
        page = report_runs(site.registry, site.task, site.runs(request), site.exam)
    return HTMLResponse(
        page, headers={"Content-Disposition": 'attachment; filename="perdure-report.html"'}
    )


def grids(site: Site, request: Request) -> Response:
    runs = site.listed([])
    rows = [run for run in runs if run["kind"] == "ablation"]
    shipped = sorted(path.stem for path in site.task.grids.glob("*.yaml"))
    return site.page(
        request, "grids.html", title="Ablations", shipped=shipped, **paged(request, rows)
    )


def grid(site: Site, request: Request) -> Response:
    run = find_run(site.registry, request.path_params["run"])
    if (result := run.read_json(GRID_RESULT)) is None:
        return RedirectResponse(f"/runs?parent={run.id}", 303)
    return site.page(request, "grid.html", **grid_page(result))
