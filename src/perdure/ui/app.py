"""The routes, and the server."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from urllib.parse import parse_qsl

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from perdure.components.faults import explain
from perdure.components.reports.pages import assets
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError
from perdure.core.progress import say
from perdure.flows.server import credentials_file
from perdure.ui import overview, registry, runs, scenes
from perdure.ui.guard import COOKIE, HEADERS, Guard
from perdure.ui.site import Site
from perdure.ui.tools import TITLES

_Page = Callable[[Site, Request], Response]
_MAX_FORM = 64 * 2**10


def _missing(site: Site, request: Request) -> Response:
    message = "There is no such page. Choose one above."
    return site.page(request, "error.html", 404, title="Not found", message=message)


def _static(site: Site, request: Request) -> Response:
    path = assets().get(request.path_params["name"])
    return (
        FileResponse(path, headers={"Cache-Control": "max-age=600"})
        if path
        else _missing(site, request)
    )


def _login(site: Site, request: Request) -> Response:
    if not site.guard.accepts(request.state.form.get("token")):
        return site.page(request, "login.html", 401, title="Log in", wrong=True)
    response = RedirectResponse("/", 303)
    response.set_cookie(COOKIE, site.guard.session, httponly=True, samesite="strict")
    return response


def _tool(site: Site, request: Request) -> Response:
    if (name := request.path_params["name"]) not in TITLES:
        return _missing(site, request)
    if request.method == "POST":
        site.tools.start(name)
    url = site.tools.urls.get(name)
    if url and name == "mlflow":
        run = f"/runs/{site.runs(request)[0].id}" if "run" in request.query_params else ""
        return RedirectResponse(f"{url}/#/experiments/{site.registry.tracker.experiment}{run}", 303)
    return site.page(
        request,
        "tool.html",
        title=TITLES[name],
        url=url,
        credentials=credentials_file(site.workspace),
    )


_PAGES: dict[str, _Page] = {
    "/": overview.overview,
    "/jobs": overview.jobs,
    "/validation": overview.validation,
    "/runs": runs.listing,
    "/compare": runs.compare,
    "/report": runs.report,
    "/ablations": runs.grids,
    "/ablations/{run}": runs.grid,
    "/scenes": scenes.listing,
    "/scenes/show": scenes.scene,
    "/view": scenes.view,
    "/registry": registry.listing,
    "/registry/rollback": registry.confirm,
    "/registry/{version}": registry.version,
    "/registry/{version}/promote": registry.confirm,
    "/tools/{name}": _tool,
    "/static/{name}": _static,
    "/{rest:path}": _missing,
}
_ACTIONS: dict[str, _Page] = {
    "/login": _login,
    "/score": scenes.score,
    "/registry/rollback": registry.decide,
    "/registry/{version}/promote": registry.decide,
    "/tools/{name}": _tool,
}


def _answer(site: Site, page: _Page, request: Request) -> Response:
    guard, acting = site.guard, request.method == "POST" and page is not _login
    if not guard.knows_host(request):
        return PlainTextResponse("Open this as http://127.0.0.1 or http://localhost.", 403)
    if not guard.is_logged_in(request) and page not in (_login, _static):
        return site.page(request, "login.html", 401, title="Log in")
    if acting and not guard.is_own_form(request, request.state.form.get("key")):
        return PlainTextResponse("This form is not from this server. Reload its page.", 403)
    try:
        with site.working if acting else nullcontext():
            return page(site, request)
    except Exception as error:
        failure = explain(error)
        status = 400 if isinstance(failure, InputError) else 500
        if page is scenes.view:
            return PlainTextResponse(str(failure), status)
        return site.page(request, "error.html", status, title="That did not work", message=failure)


def make_app(site: Site) -> Starlette:
    def endpoint(page: _Page) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            body = b""
            async for chunk in request.stream():
                if len(body := body + chunk) > _MAX_FORM:
                    return PlainTextResponse("The form is too long. Shorten it.", 413)
            request.state.form = dict(parse_qsl(body.decode(errors="replace")))
            response = await run_in_threadpool(_answer, site, page, request)
            response.headers.update(HEADERS)
            return response

        return handle

    routes = (("POST", _ACTIONS), ("GET", _PAGES))
    return Starlette(
        routes=[Route(p, endpoint(f), methods=[m]) for m, own in routes for p, f in own.items()]
    )


def serve(workspace: Workspace, host: str, port: int) -> None:
    """Until interrupted."""
    guard = Guard(host)
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} on {host} cannot be used: {error}. Choose another."
        ) from error
    site = Site(workspace, guard)
    config = uvicorn.Config(make_app(site), log_level="critical", timeout_graceful_shutdown=3)
    name = f"[{host}]" if ":" in host else host
    say(f"Serving until interrupted, at http://{name}:{listener.getsockname()[1]}")
    with listener, site.tools, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
