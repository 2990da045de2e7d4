"""Checking that this machine and a workspace's services can do their work."""

import os
import shutil
import socket
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from perdure.components.faults import explain
from perdure.components.postgres import connect
from perdure.components.settings import Settings
from perdure.components.task import open_dataset
from perdure.components.versioning import open_pipeline
from perdure.components.workspace import Workspace
from perdure.core.config import flatten
from perdure.core.errors import PerdureError
from perdure.core.progress import counted, progress_bar

_SPARE_BYTES = 2**30
_Probe = Callable[[], str]
"""Says what it found, or raises with the cause and the fix."""


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str


def examine(workspace: Workspace | None) -> list[Finding]:
    findings, probes = [], list(_probes(workspace))
    for name, probe in progress_bar("Checking", len(probes), probes):
        try:
            findings.append(Finding(name, True, probe()))
        except Exception as error:
            findings.append(Finding(name, False, str(explain(error))))
    return findings


def _probes(workspace: Workspace | None) -> Iterator[tuple[str, _Probe]]:
    settings = None if workspace is None else workspace.settings()[1]
    yield "device", partial(_device, settings)
    yield "engine", partial(_engine, settings)
    yield "disk", partial(_disk, workspace)
    if workspace is not None and settings is not None:
        yield "data", partial(_data, workspace, settings)
        yield "storage", partial(_storage, workspace)
        yield "mlflow", partial(_mlflow, workspace)
        yield "prefect", partial(_prefect, settings.services.prefect)
        yield "ray", partial(_ray, settings)


def _device(settings: Settings | None) -> str:
    import torch

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    if settings and settings.train.device == "cuda" and len(gpus) < settings.train.devices:
        raise PerdureError(
            f"train.device is cuda with {settings.train.devices} devices, but torch "
            f"{torch.__version__} sees {len(gpus)} GPUs. Install a CUDA build of torch and its "
            "driver, or set train.device to cpu."
        )
    threads = f"{torch.get_num_threads()} threads with {torch.backends.cpu.get_cpu_capability()}"
    return f"torch {torch.__version__}, {threads}, {', '.join(gpus) or 'no GPU'}"


def _engine(settings: Settings | None) -> str:
    import torch

    from perdure.models.sparse.engine import largest_error

    chosen = flatten(settings.model.model_dump()) if settings else {}
    name = chosen.get("backbone.engine", "builtin")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if not (error := largest_error(name, device)) < 1e-2:
        raise PerdureError(
            f"The {name} engine is off by {error:.2g} on the {device}. Set "
            "model.backbone.engine to builtin, or install the versions in constraints.txt."
        )
    return f"{name} sparse convolution on the {device} is within {error:.0e} of dense convolution"


def _disk(workspace: Workspace | None) -> str:
    folders = [Path.cwd() if workspace is None else workspace.root, Path(tempfile.gettempdir())]
    files = [] if workspace is None else workspace.data.rglob("*")
    # A new version of the data may need room in DVC's cache and in its remote.
    needs = [
        _SPARE_BYTES + 2 * sum(p.stat().st_size for p in files if p.is_file()),
        _SPARE_BYTES // 4,
    ]
    free = [shutil.disk_usage(folder).free for folder in folders]
    for folder, has, need in zip(folders, free, needs, strict=True):
        if has < need:
            raise PerdureError(
                f"{folder} has {has / 2**30:.2f} GB free, and a run may need {need / 2**30:.2f}. "
                "Free some space."
            )
    return ", ".join(
        f"{has / 2**30:.0f} GB free in {f}" for f, has in zip(folders, free, strict=True)
    )


def _data(workspace: Workspace, settings: Settings) -> str:
    sources = [source for source in (settings.data.source, settings.data.extra) if source]
    counts = [len(open_dataset(workspace.locate(source))[1].files()) for source in sources]
    return ", ".join(f"{count:,} files in {s}" for s, count in zip(sources, counts, strict=True))


def _storage(workspace: Workspace) -> str:
    with open_pipeline(workspace) as pipeline:
        remote = pipeline.stores()[-1]
    probe = remote / f"doctor-{uuid.uuid4().hex}"
    try:
        probe.write(b"probe")
        if probe.read() != b"probe":
            raise PerdureError(f"{remote.url} did not give back what was written. Check it.")
        probe.remove()
    except Exception as error:
        raise PerdureError(
            f"{remote.url} cannot be written to: {error}. Check its permissions; for S3, check "
            "services.s3_endpoint, that the bucket exists, and AWS_ACCESS_KEY_ID with its secret."
        ) from error
    return f"{remote.url} can be written and read"


def _mlflow(workspace: Workspace) -> str:
    from perdure.components.registry import Registry

    registry = Registry(workspace)
    services, champion = registry.tracker.services, registry.champion()
    if champion is not None:
        champion.bundle().verified()
    state = f"champion {champion.number} is intact" if champion else "no champion yet"
    local = "; models are on one machine's disk until services.storage is set"
    note = local if services.mlflow and not services.storage else ""
    versions = counted(len(registry.versions()), "version")
    return f"{services.mlflow or 'embedded'}, {versions}, {state}{note}"


def _prefect(url: str | None) -> str:
    if url is None:
        return "embedded; a server is started on loopback when one is needed"
    if url.startswith("postgresql"):
        connect(url).close()
        return f"{url} answers"
    import httpx

    user, _, password = os.environ.get("PREFECT_API_AUTH_STRING", "").partition(":")
    try:
        version = httpx.get(f"{url}/admin/version", auth=(user, password)).raise_for_status().json()
    except httpx.HTTPError as error:
        raise PerdureError(
            f"{url} failed: {str(error).splitlines()[0]}. Check that the server runs, that the "
            "URL ends in /api, and PREFECT_API_AUTH_STRING."
        ) from error
    return f"{url} answers as Prefect {version}"


def _ray(settings: Settings) -> str:
    address = settings.services.ray
    if address is None:
        return "embedded; each grid starts its own on loopback"
    if settings.services.storage is None:
        raise PerdureError("The nodes of services.ray need S3 to share. Set services.storage.")
    from perdure.components.tuning.cluster import cluster_resources

    if (parts := urlsplit(f"//{address}")).port:
        try:
            socket.create_connection((parts.hostname, parts.port), 5).close()
        except OSError as error:
            raise PerdureError(
                f"{address}: {error}. Start Ray, or correct services.ray."
            ) from error
    resources = cluster_resources(address)
    return f"{address} has {resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"
