"""A workspace's schedules, as those of one Prefect deployment. Import this beside a server."""

import asyncio
import platform
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.client.schemas.sorting import FlowRunSort
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.states import Cancelled, Crashed
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from perdure.components.schedule_state import save_schedules
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError
from perdure.core.files import value_digest
from perdure.flows.tick import tick

_POLL_SECONDS, _DESCRIBE_SECONDS = 2, 10


class Schedules:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._root, self._client = workspace.root, get_client(sync_client=True)
        place = value_digest([platform.node(), str(workspace.root)])[:8]
        # A server may be shared with other workspaces; an embedded one moves with its own.
        self._name = f"workspace-{place}" if workspace.services().prefect else "workspace"

    def _stored(self) -> Any:
        try:
            return self._client.read_deployment_by_name(f"{tick.name}/{self._name}")
        except ObjectNotFound:
            return None

    def _definitions(self) -> dict[str, DeploymentScheduleCreate]:
        stored = self._stored()
        return {
            entry.slug or str(entry.id): DeploymentScheduleCreate(
                schedule=entry.schedule,
                active=entry.active,
                slug=entry.slug or str(entry.id),
                parameters=entry.parameters,
            )
            for entry in (stored.schedules if stored else ())
        }

    def _deployment(self, schedules: Sequence[DeploymentScheduleCreate]) -> RunnerDeployment:
        deployment = RunnerDeployment.from_flow(
            tick,
            name=self._name,
            description=f"Retrains {self._root} on {platform.node()}.",
            parameters={"root": str(self._root), "overrides": []},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.schedules = list(schedules)
        return deployment

    def add(self, name: str, cron: str, timezone: str, overrides: Sequence[str]) -> None:
        """A schedule of the same name is replaced."""
        try:
            new = DeploymentScheduleCreate(
                schedule=CronSchedule(cron=cron, timezone=timezone),
                slug=name,
                parameters={"overrides": list(overrides)},
            )
        except ValidationError as error:
            raise InputError(
                f"'{cron}' in {timezone} is no schedule: {error.errors()[0]['msg']}. Give five "
                "fields, such as '0 3 * * *', and a zone such as Europe/Berlin."
            ) from error
        self._deployment(list((self._definitions() | {name: new}).values())).apply()

    def _entry(self, name: str | None) -> tuple[UUID, UUID]:
        stored = self._stored()
        known = {e.slug or str(e.id): e.id for e in (stored.schedules if stored else ())}
        if name is None and len(known) == 1:
            return stored.id, *known.values()
        if name not in known:
            fix = f"Name one of {', '.join(known)}." if known else "Add one with --cron."
            raise InputError(f"There is no schedule '{name}'. {fix}" if name else fix)
        return stored.id, known[name]

    def set_active(self, name: str | None, active: bool) -> None:
        self._client.update_deployment_schedule(*self._entry(name), active=active)

    def remove(self, name: str | None) -> None:
        self._client.delete_deployment_schedule(*self._entry(name))

    def _runs(self, *types: StateType, limit: int = 200) -> list[Any]:
        if (stored := self._stored()) is None:
            return []
        state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=list(types)))
        return self._client.read_flow_runs(
            deployment_filter=filters.DeploymentFilter(
                id=filters.DeploymentFilterId(any_=[stored.id])
            ),
            flow_run_filter=filters.FlowRunFilter(state=state),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            limit=limit,
        )

    def describe(self) -> dict[str, Any]:
        schedules = []
        for name, entry in self._definitions().items():
            cron: Any = entry.schedule
            schedules.append(
                {
                    "name": name,
                    "cron": getattr(cron, "cron", None),
                    "timezone": cron.timezone,
                    "paused": not entry.active,
                    "overrides": entry.parameters.get("overrides", []),
                    "next": _next_time(cron) if entry.active else None,
                }
            )
        ended = (StateType.RUNNING, StateType.COMPLETED, StateType.FAILED, StateType.CRASHED)
        ticks = [
            {
                "time": run.expected_start_time.isoformat(timespec="seconds"),
                "state": run.state.name,
                "message": run.state.message,
            }
            for run in self._runs(*ended, limit=10)
        ]
        save_schedules(self._workspace, state := {"schedules": schedules, "ticks": ticks})
        return state

    def serve(self) -> None:
        """Run ticks until interrupted. Only one process may do this for a workspace."""
        for run in self._runs(StateType.RUNNING, StateType.PENDING):
            self._client.set_flow_run_state(run.id, Crashed(message="It was killed."), force=True)
        for run in self._runs(StateType.SCHEDULED):
            if run.expected_start_time < datetime.now(UTC):
                missed: Any = Cancelled(message="Nothing was serving the schedule.")
                self._client.set_flow_run_state(run.id, missed, force=True)
        # The second slot lets ticks that find a run going end at once, rather than queue up.
        runner = Runner(self._name, query_seconds=_POLL_SECONDS, limit=2, pause_on_shutdown=False)
        runner.add_deployment(self._deployment(list(self._definitions().values())))
        threading.Thread(target=self._keep_describing, daemon=True).start()
        asyncio.run(runner.start())

    def _keep_describing(self) -> None:
        """For the UI. Whatever goes wrong here must not stop the schedule."""
        while True:
            time.sleep(_DESCRIBE_SECONDS)
            with suppress(httpx.HTTPError, OSError):
                self.describe()


def _next_time(schedule: Any) -> str:
    from prefect.server.schemas.schedules import SCHEDULE_TYPES
    from pydantic import TypeAdapter

    timed: Any = TypeAdapter(SCHEDULE_TYPES).validate_python(schedule.model_dump())
    return str(asyncio.run(timed.get_dates(1))[0].isoformat(timespec="seconds"))
