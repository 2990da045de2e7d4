"""Telling a dataset's layout from its files."""

from pathlib import Path

from perdure.components.datasets.base import ScanDataset
from perdure.components.datasets.rscan import RScan
from perdure.components.datasets.scan_folder import ScanFolder
from perdure.components.datasets.scannet import ScanNet
from perdure.core.errors import InputError

HINT = "a folder with a dataset.yaml, a 3RScan.json, or ScanNet's scene folders"
_LAYOUTS = (ScanFolder, RScan, ScanNet)


def is_dataset(path: Path) -> bool:
    return any(layout.recognises(path) for layout in _LAYOUTS)


def open_scans(path: Path) -> ScanDataset:
    for layout in _LAYOUTS:
        if layout.recognises(path):
            return layout.open(path)
    raise InputError(f"{path} is not a dataset of scans. Give {HINT}.")
