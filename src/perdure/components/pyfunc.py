"""Bundles as MLflow models. MLflow calls the installed Perdure; a model holds no code or pickle."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from perdure.components.bundle import Bundle
from perdure.components.provenance import requirement
from perdure.core.config import to_yaml
from perdure.core.errors import InputError

_PINNED = ("mlflow", "numba", "numpy", "torch")


def descriptors() -> dict[str, str]:
    """The files that make a bundle's folder an MLflow model."""
    python = platform.python_version()
    flavor = {
        "loader_module": __name__,
        "python_version": python,
        "env": {"virtualenv": "python_env.yaml", "conda": "conda.yaml"},
    }
    # A local version, such as torch's `+cpu`, is not on PyPI.
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in _PINNED]
    needs = [requirement(), *pins]
    listed = {
        "python": python,
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    conda = [f"python={python}", "pip", {"pip": needs}]
    return {
        "MLmodel": to_yaml({"flavors": {"python_function": flavor}}),
        "requirements.txt": "".join(f"{need}\n" for need in needs),
        "python_env.yaml": to_yaml(listed),
        "conda.yaml": to_yaml({"channels": ["conda-forge"], "dependencies": conda}),
    }


@dataclass(frozen=True)
class _Served:
    work: Callable[[Any], Any]

    def predict(self, table: Any, params: Any = None) -> Any:
        import pandas as pd
        from mlflow import MlflowException

        try:
            return pd.DataFrame(self.work(pd.DataFrame(table)))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error


def _load_pyfunc(path: str) -> _Served:
    bundle = Bundle.open(Path(path))
    return _Served(bundle.task.serve(bundle))
