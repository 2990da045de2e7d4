"""Segmentation as a task of the platform."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perdure.components.bundle import Bundle
from perdure.components.provenance import source_digest
from perdure.components.scans.cache import PREPARATION_CODE, PreparedScans
from perdure.components.scans.dataset import INDEX, ScanDataset
from perdure.components.scans.fingerprint import find_copies
from perdure.components.segmentation import scoring
from perdure.components.segmentation.settings import SegmentationSettings
from perdure.components.task import Manifest, Task, Training
from perdure.components.validation import Inspection
from perdure.core.config import override, parse
from perdure.core.errors import InputError
from perdure.core.progress import map_threads, say
from perdure.metrics import TemporalScores

_NETWORK_CODE = (*PREPARATION_CODE, "models")
_CODE = {
    "validate": ("components/scans", "components/validation.py"),
    "prepare": (*PREPARATION_CODE, "components/scans/dataset.py"),
    "train": (
        *_NETWORK_CODE,
        "components/segmentation/augment.py",
        "components/segmentation/batches.py",
        "components/segmentation/synthesis.py",
        "components/training.py",
    ),
    "evaluate": (
        *_NETWORK_CODE,
        "components/scans/truth.py",
        "components/segmentation/scoring.py",
        "components/segmentation/segmenter.py",
        "metrics",
    ),
}
_LARGEST_TABLETOP = 2.0


class Segmentation(Task[SegmentationSettings, ScanDataset]):
    settings_type = SegmentationSettings
    presets = Path(__file__).parent / "presets"
    demo_preset = "small"
    dataset_hint = f"a folder with a {INDEX}"
    headline = ("t_map", "t_map50", "t_map25", "t_mrec", "t_sim", "map")

    def code_digests(self) -> dict[str, str]:
        return {stage: source_digest(paths) for stage, paths in _CODE.items()}

    def recognises(self, path: Path) -> bool:
        return (path / INDEX).is_file() or (path.name == INDEX and path.is_file())

    def open(self, path: Path) -> ScanDataset:
        return ScanDataset.open(path)

    def default_preset(self, dataset: ScanDataset) -> str:
        from perdure.components.scans.plausibility import Outline

        points = dataset.read(next(iter(dataset.scenes.values())).scans[0]).points
        return "tabletop" if Outline.of(points, None).extent < _LARGEST_TABLETOP else "small"

    def generate(self, folder: Path, overrides: Sequence[str]) -> None:
        from perdure.components.rooms.generate import RoomsConfig, generate_rooms

        generate_rooms(folder, override(RoomsConfig(), overrides))

    def inspect(self, dataset: ScanDataset, for_training: bool) -> Inspection:
        from perdure.components.scans.inspection import inspect_dataset

        return inspect_dataset(dataset, for_training)

    def prepare(
        self, dataset: ScanDataset, settings: SegmentationSettings, cache: Path
    ) -> dict[str, Manifest]:
        scans = PreparedScans(dataset, settings.prepare, cache)
        splits = {split: dataset.split(split) for split in ("train", "val")}
        paths = list({p: 0 for s in splits.values() for scene in s.values() for p in scene.scans})
        found = map_threads(lambda p: scans.load(p).fingerprint.tolist(), paths, "Preparing scans")
        prints = dict(zip(paths, found, strict=True))
        say(
            f"Prepared {len(scans.computed)} scans; {len(paths) - len(scans.computed)} were cached."
        )
        return {
            split: Manifest(
                content={
                    "classes": list(dataset.classes.items()),
                    "scenes": {
                        name: scene.model_dump(mode="json")
                        | {"scans": [scans.digest(path) for path in scene.scans]}
                        for name, scene in scenes.items()
                    },
                },
                fingerprints=[
                    {"scene": name, "room": scene.room, "scan": path, "points": prints[path]}
                    for name, scene in scenes.items()
                    for path in scene.scans
                ],
            )
            for split, scenes in splits.items()
        }

    def shared_data(self, trained_on: Sequence[Any], held_out: Sequence[Any]) -> list[str]:
        rooms = {scan["room"] for scan in trained_on} - {None}
        copies = find_copies(*([s["points"] for s in scans] for scans in (trained_on, held_out)))
        return [
            f"{scan['scan']} (scene {scan['scene']})"
            for scan, originals in zip(held_out, copies, strict=True)
            if originals or scan["room"] in rooms
        ]

    def training(
        self,
        dataset: ScanDataset,
        settings: SegmentationSettings,
        cache: Path,
        start: Bundle | None,
    ) -> Training:
        from perdure.components.segmentation.batches import Batches
        from perdure.components.segmentation.segmenter import warm_start
        from perdure.models.rescene4d.losses import losses
        from perdure.models.rescene4d.network import ReScene4D

        model = ReScene4D(settings.model, len(dataset.classes))
        if start is not None:
            warm_start(model, dataset.classes, start)
        return Training(
            model,
            lambda batch: losses(model, batch),
            Batches(PreparedScans(dataset, settings.prepare, cache), settings),
        )

    def score_model(
        self, bundle: Bundle, dataset: ScanDataset, split: str, cache: Path | None
    ) -> TemporalScores:
        return scoring.score_model(bundle, dataset, split, cache)

    def score_predictions(
        self, predictions: Path, dataset: ScanDataset, split: str
    ) -> TemporalScores:
        return scoring.score_predictions(predictions, dataset, split)

    def read_scores(self, document: dict[str, Any]) -> TemporalScores:
        return TemporalScores.from_json(document)

    def predict(
        self, bundle: Bundle, inputs: Sequence[Path], out: Path, options: Mapping[str, Any]
    ) -> dict[str, Any]:
        from perdure.components.segmentation import predict

        chosen = parse(predict.PredictOptions, options, "Options")
        if len(inputs) == 1 and self.recognises(inputs[0]):
            return predict.predict_dataset(bundle, self.open(inputs[0]), out, chosen)
        for folder in (path for path in inputs if path.is_dir()):
            raise InputError(f"{folder} is a folder. Give PLY files, or only {self.dataset_hint}.")
        return predict.predict_scans(bundle, inputs, out, chosen)
