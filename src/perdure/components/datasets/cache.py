"""Prepared scans on disk, named by their content, so that each is prepared once."""

import zipfile
from pathlib import Path

import numpy as np

from perdure.components.datasets.base import ScanDataset
from perdure.components.provenance import source_digest
from perdure.components.scans.prepare import PrepareConfig, Prepared, prepare_named
from perdure.core.files import file_digest, replacing, value_digest
from perdure.core.records import Cloud

PREPARATION_CODE = (
    "components/datasets/nyu40.py",
    "components/datasets/rscan.py",
    "components/datasets/scannet.py",
    "components/scans/fingerprint.py",
    "components/scans/formats.py",
    "components/scans/obj.py",
    "components/scans/ply.py",
    "components/scans/ply_file.py",
    "components/scans/prepare.py",
    "core/geometry.py",
    "core/records.py",
    "core/superpoints.py",
    "core/voxels.py",
)
_OF_THE_SCAN = ("origin", "superpoints", "objects", "fingerprint")


class PreparedScans:
    """A dataset's scans, prepared on first use. Without a folder nothing is kept."""

    def __init__(self, dataset: ScanDataset, config: PrepareConfig, folder: Path | None) -> None:
        self.dataset, self.config = dataset, config
        self._folder = folder
        self._recipe = value_digest(
            [config.model_dump(mode="json"), source_digest(PREPARATION_CODE)]
        )
        self._digests: dict[str, str] = {}
        self.computed: set[str] = set()
        """The scans that were not in the cache."""

    def digest(self, scan: str) -> str:
        if scan not in self._digests:
            files = [
                file_digest(self.dataset.root / name) for name in self.dataset.scan_files(scan)
            ]
            self._digests[scan] = value_digest([files, self.dataset.scan_context(scan)])
        return self._digests[scan]

    def entry(self, scan: str) -> str:
        """The scan's file in the cache."""
        return f"{self._recipe[:16]}/{self.digest(scan)}.npz"

    def load(self, scan: str) -> Prepared:
        entry = None if self._folder is None else self._folder / self.entry(scan)
        if entry is not None:
            try:
                with entry.open("rb") as file, np.load(file) as stored:
                    arrays = dict(stored)
                whole = {name: arrays.pop(f"scan_{name}") for name in _OF_THE_SCAN}
                return Prepared(Cloud(**arrays), **whole)
            except (FileNotFoundError, zipfile.BadZipFile, EOFError, KeyError, ValueError):
                pass  # Missing or damaged, which the archive's checksums tell: make it again.
        prepared = prepare_named(self.dataset.root / scan, self.dataset.read(scan), self.config)
        self.computed.add(scan)
        if entry is not None:
            whole = {f"scan_{name}": getattr(prepared, name) for name in _OF_THE_SCAN}
            with replacing(entry) as scratch:
                np.savez(scratch, **vars(prepared.cloud), **whole)
        return prepared
