"""The registry's pages. They change the champion through the same code as the commands."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from perdure.components import promotion
from perdure.core.errors import InputError
from perdure.ui.runs import paged
from perdure.ui.site import Site

_EVENTS = 50


def listing(site: Site, request: Request) -> Response:
    registry, metrics = site.registry, site.task.headline[:4]
    scores = {run["run_id"]: run["metrics"] for run in site.listed(metrics)}
    return site.page(
        request,
        "registry.html",
        title="Registry",
        metrics=metrics,
        scores=scores,
        aliases=registry.aliases(),
        events=registry.history()[::-1][:_EVENTS],
        earlier=promotion.earlier_champion(registry),
        **paged(request, registry.versions()[::-1]),
    )


def version(site: Site, request: Request) -> Response:
    own = site.registry.get(request.path_params["version"])
    events = [e for e in site.registry.history()[::-1] if own.number in (e.version, e.previous)]
    return site.page(
        request,
        "version.html",
        title=f"Version {own.number}",
        version=own,
        champion=site.registry.champion(),
        verdict=own.verdict(),
        report=own.metrics(),
        events=events[:_EVENTS],
    )


def confirm(site: Site, request: Request) -> Response:
    registry, asked = site.registry, request.path_params.get("version")
    number = registry.get(asked).number if asked else promotion.earlier_champion(registry)
    if number is None:
        raise InputError("There is no earlier champion to go back to. Promote a version instead.")
    title = f"Promote version {number}?" if asked else f"Roll back to version {number}?"
    return site.page(
        request,
        "confirm.html",
        title=title,
        number=number,
        promoting=bool(asked),
        champion=registry.champion(),
    )


def decide(site: Site, request: Request) -> Response:
    form, asked = request.state.form, request.path_params.get("version")
    champion, reason = site.registry.champion(), form.get("reason") or None
    if form.get("champion") != str(champion.number if champion else ""):
        raise InputError("The champion changed since you were asked. Look at the registry again.")
    if asked is None:
        number = promotion.rollback(site.workspace, "ui", reason).version
    else:
        action = promotion.force if form.get("force") else promotion.promote
        number = action(site.workspace, asked, "ui", reason).version.number
    return RedirectResponse(f"/registry/{number}", 303)
