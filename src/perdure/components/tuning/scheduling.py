"""Running jobs on Ray Tune, and passing on what they report."""

import logging
import os
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from perdure.components.store import Store
from perdure.components.tuning.grid import Asha
from perdure.components.tuning.worker import Job, run_job
from perdure.core.errors import InputError
from perdure.core.progress import say

Listener = Callable[[int, Mapping[str, Any]], None]
"""Takes a job's index and its report. Tune adds `started`, `ended`, or an `error`."""

_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
_KILLED = "Its worker died twice. If memory ran out, lower train.batch_size or raise `threads`."


def _trainable(config: Mapping[str, int], jobs: Sequence[Job]) -> None:
    run_job(jobs[config["job"]], tune.report)


class _Relay(tune.Callback):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks."""
        return {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._listener(trial.config["job"], {"started": True})

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        self._listener(trial.config["job"], result)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._listener(trial.config["job"], {"ended": True})

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._listener(trial.config["job"], {"error": _KILLED})


def _resources(job: Job, cluster: Mapping[str, float]) -> dict[str, float]:
    train = job.card.settings["train"]
    on_gpu = train["device"] == "cuda" or (train["device"] == "auto" and cluster.get("GPU", 0) > 0)
    return {
        "cpu": min(
            job.threads + train["devices"] * train["workers"], max(cluster.get("CPU", 1), 1)
        ),
        "gpu": train["devices"] * on_gpu,
    }


def run_jobs(
    jobs: Sequence[Job], asha: Asha | None, store: Store, listener: Listener, *, can_grow: bool
) -> None:
    """Needs a Ray session. Tune's own state goes to `store` for the time being.

    Tune is never restored: its snapshots go stale, and are pickles. Jobs resume by themselves.
    """
    os.environ.update(_TUNE)
    # A node can hold one trial's share at most, so that is all that may be asked for.
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    largest = {name: max(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU")}
    needs = [_resources(job, largest) for job in jobs]
    if (gpus := max(need["gpu"] for need in needs)) > largest["GPU"]:
        lack = f"A trial needs {gpus:g} GPUs on one node, and none has over {largest['GPU']:g}."
        if not can_grow:
            raise InputError(f"{lack} Lower train.devices, or set train.device=cpu.")
        say(f"{lack} Waiting for the cluster to grow.")
    scheduler = None
    if asha is not None:
        rungs: Any = {"grace_period": asha.rungs()[0], "reduction_factor": asha.factor}
        scheduler = ASHAScheduler("rung", "value", "max", max_t=999, **rungs)
    name = uuid.uuid4().hex
    logging.getLogger("ray").setLevel(logging.CRITICAL)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        tune.Tuner(
            tune.with_resources(
                tune.with_parameters(_trainable, jobs=jobs),
                lambda config: needs[config["job"]],
            ),
            param_space={"job": tune.grid_search(range(len(jobs)))},
            tune_config=tune.TuneConfig(scheduler=scheduler, reuse_actors=True),
            run_config=tune.RunConfig(
                name=name,
                storage_path=store.path,
                storage_filesystem=PyFileSystem(FSSpecHandler(store.filesystem))
                if store.local is None
                else None,
                callbacks=[_Relay(listener)],
                failure_config=tune.FailureConfig(max_failures=1),
                verbose=0,
            ),
        ).fit()
    (store / name).remove()
