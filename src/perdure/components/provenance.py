"""Which code and which environment made a run. Nothing here can hold a secret."""

import hashlib
import json
import os
import platform
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import perdure

_PACKAGE = Path(perdure.__file__).parent


def source_digest(paths: Iterable[str] = (".",)) -> str:
    """A digest of these files and folders of the package's source."""
    digest = hashlib.sha256()
    for path in (_PACKAGE / path for path in sorted(paths)):
        for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            digest.update(file.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:16]


@cache
def code_version() -> dict[str, str]:
    """The release, a digest of the source as it ran, and its commit where that is known."""
    version = {"version": perdure.__version__, "digest": source_digest()}
    checkout = _PACKAGE.parents[1]
    if _PACKAGE.parent.name == "src" and (checkout / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            output = subprocess.run(describe, cwd=checkout, capture_output=True, check=True).stdout
            version["commit"] = output.decode().strip()
    elif "vcs_info" in _origin():
        version["commit"] = _origin()["vcs_info"]["commit_id"]
    return version


def _origin() -> Any:
    return json.loads(metadata.distribution("perdure").read_text("direct_url.json") or "{}")


def requirement() -> str:
    """What pip needs to install Perdure from where this one came, without any token in the URL."""
    origin = _origin()
    if "url" not in origin:
        return f"perdure=={perdure.__version__}"
    parts = urlsplit(origin["url"])
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"perdure @ {url}"


def environment() -> dict[str, Any]:
    """The platform and every installed package. Environment variables are left out."""
    import torch

    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpus": os.cpu_count(),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
        "packages": dict(sorted((d.name, d.version) for d in metadata.distributions() if d.name)),
    }
