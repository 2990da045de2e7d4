"""The commands for work that is left running: grids, schedules, and checking the machine."""

import os
from argparse import Namespace
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace

from perdure.cli import text
from perdure.cli.result import Result, decided
from perdure.components.notices import WEBHOOK, webhook_url
from perdure.components.schedule_state import is_served
from perdure.components.tuning import tables
from perdure.components.workspace import Workspace
from perdure.core.errors import BusyError, InputError
from perdure.core.files import locked
from perdure.core.progress import say
from perdure.flows.server import credentials_file, prefect_server

_ACTIONS = ("list", "serve", "pause", "resume", "remove")


def ablate(arguments: Namespace) -> Result:
    workspace = Workspace.current()
    from perdure.flows.launch import ablate_now

    found = ablate_now(workspace, arguments.grid, arguments.overrides, arguments.promote)
    parts = [text.table(tables.cell_rows(found))]
    if found["effects"]:
        parts.append(f"{tables.effect_caption(found)}:\n{text.table(tables.effect_rows(found, 3))}")
    if found["left_out"]:
        reasons = " ".join(dict.fromkeys(cell["reason"] for cell in found["left_out"]))
        parts.append(f"{len(found['left_out'])} impossible cells were left out: {reasons}")
    parts.append(f"The tables are in {found['report']}, as Markdown, CSV and LaTeX.")
    gate, winner = found["gate"], found["winner"]
    if winner is not None:
        parts.append(f"The winner is version {winner['version']}: {winner['name']}.")
        if gate is None:
            parts[-1] += " Add --promote to put it to the gate."
    result = Result(found, "\n\n".join(parts))
    if gate is not None and gate["judged"]:
        result = decided(found, gate, result.text)
    if failed := [trial for trial in found["trials"] if trial["status"] == "FAILED"]:
        error = f"{len(failed)} of {len(found['trials'])} trials failed. {failed[0]['name']}: "
        return replace(result, status=1, error=error + failed[0]["error"])
    return result


def schedule(arguments: Namespace) -> Result:
    workspace = Workspace.current()
    overrides = [word for word in arguments.overrides if "=" in word]
    action, *names = [word for word in arguments.overrides if "=" not in word] or [None]
    action = action or ("serve" if arguments.cron else "list")
    if action not in _ACTIONS or len(names) > (action not in ("list", "serve")):
        raise InputError(
            f"Give --cron, or one of {', '.join(_ACTIONS)}. See `perdure schedule -h`."
        )
    if (action != "serve" and arguments.cron) or (overrides and not arguments.cron):
        raise InputError("Settings go with --cron, and --cron with no action but serve.")
    if action == "serve":
        return _serve(workspace, arguments, overrides)
    with prefect_server(workspace):
        from perdure.flows.schedules import Schedules

        schedules, name = Schedules(workspace), names[0] if names else arguments.name
        if action == "remove":
            schedules.remove(name)
        elif action != "list":
            schedules.set_active(name, action == "resume")
        state = schedules.describe() | {"serving": is_served(workspace)}
    return Result(state, text.schedules(state))


def _serve(workspace: Workspace, arguments: Namespace, overrides: list[str]) -> Result:
    workspace.settings(overrides)
    os.environ.update({WEBHOOK: arguments.webhook} if arguments.webhook else {})
    webhook_url()
    with ExitStack() as stack:
        serving = False
        with suppress(BusyError):
            stack.enter_context(locked(workspace.internal / "schedule.lock", "", wait=False))
            serving = True
        if not serving and (arguments.webhook or arguments.port):
            raise InputError(
                "Another process serves this workspace. Stop it to change its options."
            )
        api = stack.enter_context(prefect_server(workspace, lasting=serving, port=arguments.port))
        from perdure.flows.schedules import Schedules

        schedules = Schedules(workspace)
        if arguments.cron:
            schedules.add(
                arguments.name or "retrain", arguments.cron, arguments.timezone, overrides
            )
        state = schedules.describe() | {"serving": True}
        if not serving:
            return Result(state, f"{text.schedules(state)}\n\nAnother process serves these.")
        if not state["schedules"]:
            raise InputError("There is no schedule to serve. Add one with --cron.")
        say(text.schedules(state | {"ticks": []}))
        own = not (workspace.services().prefect or "").startswith("http")
        login = f", with the password in {credentials_file(workspace)}" if own else ""
        say(f"Serving until interrupted. Prefect is at {api.removesuffix('/api')}{login}.")
        with suppress(KeyboardInterrupt):
            schedules.serve()
    return Result(state | {"serving": False}, "Stopped. `perdure schedule serve` starts it again.")


def doctor(_: Namespace) -> Result:
    from perdure.components.doctor import examine

    findings = examine(Workspace.find())
    failed = [finding.name for finding in findings if not finding.ok]
    return Result(
        {"ok": not failed, "checks": [asdict(finding) for finding in findings]},
        text.table(["ok" if f.ok else "FAIL", f.name, f.detail] for f in findings),
        int(bool(failed)),
        f"These need attention: {', '.join(failed)}." if failed else None,
    )
