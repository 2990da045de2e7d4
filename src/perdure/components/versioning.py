"""Everything that DVC does: data versions, the stage graph, stage caching and the remote."""

import logging
import os
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from perdure.components.faults import outage
from perdure.components.mirror import Changes, Mirror
from perdure.components.store import Store
from perdure.components.workspace import Workspace
from perdure.core.config import flatten, read_yaml
from perdure.core.errors import ERROR_FILE, InputError, PerdureError
from perdure.core.files import read_json, write_text
from perdure.core.progress import say

FLOW_PID = "PERDURE_FLOW_PID"
"""The variable that tells a stage which process it works for."""

CONFIGURE = "configure"
"""The stage in whose place the flow writes the settings, so that it can override some."""

Status = Mapping[str, list[Any]]

_DATA = "data.dvc"
_SHARED = "perdure-shared"
_SETTINGS = "artifacts/settings.yaml"


class Pipeline:
    """A workspace's DVC repository."""

    def __init__(self, workspace: Workspace, repo: Any) -> None:
        self._workspace, self._repo = workspace, repo

    def held(self) -> AbstractContextManager[None]:
        """Hold DVC's lock, without which it reads its files again for every call."""
        from dvc.repo import lock_repo

        lock: AbstractContextManager[None] = lock_repo(self._repo)
        return lock

    def status(self, *targets: str) -> Status:
        """What DVC finds out of date, among some stages or all."""
        with self.held():
            stages = [s for s in self._repo.index.stages if not targets or s.addressing in targets]
            # DVC would walk the data again for each stage that names it. These objects of its
            # index are dropped with the lock.
            uses = [e for s in stages for e in (*s.outs, *s.deps) if e.def_path == "data"]
            for entry in uses:
                entry.get_hash = cache(entry.get_hash) if entry is uses[0] else uses[0].get_hash
            return {name: found for stage in stages for name, found in stage.status().items()}

    def version(self, mirror: Mirror) -> Changes:
        """Copy what changed in the source, and record the data's hash in `data.dvc`."""
        with self._workspace.data_lock():
            changes = mirror.update(self._is_versioned)
            for note in mirror.notes if changes else ():
                say(note)
            if changes or self.data_changed(self.status(_DATA)):
                self._repo.add("data")
        return changes

    def _is_versioned(self, path: Path) -> bool:
        from dvc_data.hashfile.hash import file_md5

        return bool(self._repo.cache.local.exists(file_md5(str(path), name="md5")))

    def data_changed(self, status: Status) -> bool:
        return _DATA in status or not (self._workspace.root / _DATA).exists()

    def graph(self) -> dict[str, list[str]]:
        """Each stage of `dvc.yaml` with the stages that it needs, in an order that can run."""
        graph = self._repo.index.graph
        needs = {
            stage.name: sorted(o.name for o in graph.successors(stage) if not o.is_data_source)
            for stage in graph
            if not stage.is_data_source
        }
        return {name: needs[name] for name in TopologicalSorter(needs).static_order()}

    def configure(self, overrides: Sequence[str]) -> None:
        """Write the settings of this run. Overridden ones are left for `dvc repro` to undo."""
        self._workspace.configure(overrides)
        if not overrides and self.status(CONFIGURE):
            self._repo.commit(CONFIGURE, force=True)

    def run(self, name: str) -> bool:
        """Bring one stage's outputs up to date, and say whether they were not."""
        ran = self._reproduce(name)
        if ran and self._drop_damaged(name):
            self._reproduce(name, force=True)
        return ran

    def _drop_damaged(self, name: str) -> bool:
        """DVC trusts its cache, so check what it restored from there."""
        from dvc_data.hashfile.hash import file_md5

        files: dict[Path, str] = {}
        for out in (out for out in self._repo.stage.get_target(name).outs if out.use_cache):
            entries = out.get_obj() if out.is_dir_checksum else [((), None, out.hash_info)]
            files |= {Path(out.fs_path, *key): digest.value for key, _, digest in entries}
        damaged = {
            path: md5 for path, md5 in files.items() if file_md5(str(path), name="md5") != md5
        }
        for path, digest in damaged.items():
            say(f"DVC's cached copy of {path} is damaged, so {name} runs again.")
            Path(self._repo.cache.local.oid_to_path(digest)).unlink(missing_ok=True)
        return bool(damaged)

    def _reproduce(self, name: str, force: bool = False) -> bool:
        from dvc.exceptions import ReproductionError

        error_file = self._workspace.internal / "error.json"
        write_text(error_file, " " * 2000)
        # The stage must find this `perdure`, even if its environment is not activated.
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        try:
            environment = {"PATH": path, ERROR_FILE: str(error_file), FLOW_PID: str(os.getpid())}
            return bool(
                self._repo.reproduce(name, single_item=True, force=force, run_env=environment)
            )
        except ReproductionError as error:
            if error_file.read_text().strip():
                failure = read_json(error_file)
                kind = InputError if failure["status"] == InputError.exit_status else PerdureError
                raise kind(failure["message"]) from error
            raise outage(error) or PerdureError(
                f"The stage '{name}' stopped: {error.__cause__}. If it was killed for lack of "
                "memory, lower the batch size. Stages that finished are kept for the next run."
            ) from error

    def reasons(self, name: str, settings: Mapping[str, Any], status: Status) -> list[str]:
        """Why a stage's last run would not do for these settings and the files as they are."""
        lock = self._workspace.root / "dvc.lock"
        last = (read_yaml(lock)["stages"] if lock.exists() else {}).get(name)
        if last is None:
            return ["it has not run yet"]
        before, after = flatten(last.get("params", {}).get(_SETTINGS, {})), flatten(settings)
        reasons = [
            "its code changed" if key.startswith("code.") else f"{key}: {value} -> {after.get(key)}"
            for key, value in before.items()
            if after.get(key) != value
        ]
        for entry in status.get(name, []):
            if isinstance(entry, str):
                reasons.append(entry)
            else:
                changed = {**entry.get("changed deps", {}), **entry.get("changed outs", {})}
                reasons += [
                    f"{path}: {state}" for path, state in changed.items() if path != _SETTINGS
                ]
        return reasons

    def push(self) -> None:
        """Copy the data and the stages' outputs to the default remote."""
        from dvc.exceptions import UploadError

        try:
            self._repo.push()
        except UploadError as error:
            raise PerdureError(
                f"{error.amount} files could not be copied to {self.stores()[-1].url}. Check its "
                "space and its server with `perdure doctor`, then run the command again."
            ) from error

    def stores(self) -> list[Store]:
        """Where the versions of the data lie: the cache, and the default remote."""
        config = self._repo.config
        remote = config["remote"].get(config["core"].get("remote"))
        local = Store(self._repo.cache.local_cache_dir)
        return [local, Store(remote["url"], remote.get("endpointurl"))] if remote else [local]

    def follow_storage(self) -> None:
        """Keep `.dvc/config` in step with `services.storage`, so that `dvc pull` works too."""
        storage, config = self._workspace.storage(), self._repo.config
        wanted = None
        if storage is not None:
            wanted = {"url": (storage / "dvc").url}
            wanted |= {"endpointurl": storage.endpoint} if storage.endpoint else {}
        if config.read("repo")["remote"].get(_SHARED) != wanted:
            with config.edit("repo") as edited:
                edited["remote"].pop(_SHARED, None)
                edited["remote"] |= {_SHARED: wanted} if wanted else {}
                edited["core"]["remote"] = _SHARED if wanted else "storage"


@contextmanager
def open_pipeline(workspace: Workspace) -> Iterator[Pipeline]:
    """DVC looks for `dvc.yaml` in the current folder, so the block runs in the workspace's."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    try:
        with chdir(workspace.root), Repo(str(workspace.root)) as repo:
            pipeline = Pipeline(workspace, repo)
            pipeline.follow_storage()
            yield pipeline
    except DvcException as error:
        raise outage(error) or PerdureError(f"DVC failed in {workspace.root}: {error}") from error
