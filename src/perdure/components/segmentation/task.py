"""Segmentation as a task of the platform."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from perdure.components.bundle import Bundle
from perdure.components.datasets import layouts
from perdure.components.datasets.base import ScanDataset
from perdure.components.datasets.cache import PREPARATION_CODE, PreparedScans
from perdure.components.datasets.mixed import Mixed
from perdure.components.provenance import source_digest
from perdure.components.rerun_files import require_rerun
from perdure.components.scans.fingerprint import find_copies
from perdure.components.scans.prepare import usable_points
from perdure.components.segmentation import scoring, views
from perdure.components.segmentation.manifests import describe_splits
from perdure.components.segmentation.recording import record_result
from perdure.components.segmentation.settings import SegmentationSettings
from perdure.components.task import Manifest, Task, Training, View
from perdure.components.validation import Inspection
from perdure.core.config import Config, override, parse
from perdure.core.errors import InputError, blaming
from perdure.metrics import TemporalScores

_NETWORK_CODE = (
    *PREPARATION_CODE,
    "core/curves.py",
    "components/weights.py",
    *(f"models/{name}" for name in ("backbones", "baselines", "methods.py", "rescene4d", "sparse")),
)
_CODE = {
    "validate": ("components/datasets", "components/scans", "components/validation.py"),
    "prepare": (*PREPARATION_CODE, "components/datasets", "components/segmentation/manifests.py"),
    "train": (
        *_NETWORK_CODE,
        "components/segmentation/augment.py",
        "components/segmentation/batches.py",
        "components/segmentation/encoder_cache.py",
        "components/segmentation/synthesis.py",
        "components/distributed.py",
        "components/training.py",
    ),
    "evaluate": (
        *_NETWORK_CODE,
        "components/datasets/truth.py",
        "components/segmentation/scoring.py",
        "components/segmentation/segmenter.py",
        "metrics",
    ),
}
_LARGEST_TABLETOP = 2.0


class _ScoreOptions(Config):
    stages: int | None = None


class Segmentation(Task[SegmentationSettings, ScanDataset]):
    settings_type = SegmentationSettings
    presets = Path(__file__).parent / "presets"
    demo_preset = "small"
    command = "predict"
    demo_input = "data/val000/*.ply"
    viewer = "scenes"
    dataset_hint = layouts.HINT
    headline = ("t_map", "t_map50", "t_map25", "t_mrec", "t_sim", "map")
    table_columns: ClassVar = {
        "t-mAP": ("t_map",),
        "t-sim": ("t_sim",),
        "t-mREC": ("t_mrec",),
        **{
            change: ("by_change", change, "recall")
            for change in ("ambiguous", "rigid", "nonrigid", "static", "added", "removed")
        },
    }
    grids = Path(__file__).parent / "grids"

    def code_digests(self) -> dict[str, str]:
        return {stage: source_digest(paths) for stage, paths in _CODE.items()}

    def recognises(self, path: Path) -> bool:
        return layouts.is_dataset(path)

    def open(self, path: Path) -> ScanDataset:
        return layouts.open_scans(path)

    def mix(self, dataset: ScanDataset, extra: ScanDataset) -> ScanDataset:
        return Mixed(dataset, extra)

    def default_preset(self, dataset: ScanDataset) -> str:
        from perdure.components.scans.plausibility import Outline

        name = next(iter(dataset.scenes.values())).scans[0]
        scan = dataset.read(name, labelled=False)
        with blaming(dataset.root / name):
            extent = Outline.of(scan, usable_points(scan.points)).extent
        return "tabletop" if extent < _LARGEST_TABLETOP else "small"

    def generate(self, folder: Path, overrides: Sequence[str]) -> None:
        from perdure.components.rooms.generate import RoomsConfig, generate_rooms

        generate_rooms(folder, override(RoomsConfig(), overrides))

    def inspect(
        self, dataset: ScanDataset, for_training: bool, record: Path | None = None
    ) -> Inspection:
        from perdure.components.datasets.inspection import inspect_dataset

        return inspect_dataset(dataset, for_training, record)

    def prepare(
        self,
        dataset: ScanDataset,
        settings: SegmentationSettings,
        cache: Path,
        splits: Sequence[str],
    ) -> dict[str, Manifest]:
        return describe_splits(PreparedScans(dataset, settings.prepare, cache), splits)

    def is_labelled(self, dataset: ScanDataset, split: str) -> bool:
        scans = [
            s for scene in dataset.scenes.values() if scene.split == split for s in scene.scans
        ]
        return bool(scans) and all(dataset.read(scan).instances is not None for scan in scans)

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
        from perdure.components.segmentation.encoder_cache import EncoderCache
        from perdure.components.weights import warm_start
        from perdure.models.backbones.ptv3 import PointTransformer
        from perdure.models.methods import METHODS
        from perdure.models.rescene4d.network import ReScene4D

        model = ReScene4D(settings.model, len(dataset.classes))
        if start is None:
            model.backbone.load_pretrained()
        else:
            warm_start(model, dataset.classes, start)
        if (
            settings.train.views
            and isinstance(model.backbone, PointTransformer)
            and model.backbone.config.frozen
        ):
            model.backbone.cache = EncoderCache(model.backbone, cache)
        return Training(
            model,
            METHODS[settings.model.method](model).losses,
            Batches(PreparedScans(dataset, settings.prepare, cache), settings),
        )

    def score_model(
        self,
        bundle: Bundle,
        dataset: ScanDataset,
        split: str,
        cache: Path | None,
        options: Mapping[str, Any] | None = None,
    ) -> TemporalScores:
        stages = parse(_ScoreOptions, options or {}, "Options").stages
        return scoring.score_model(bundle, dataset, split, cache, stages)

    def score_predictions(
        self,
        predictions: Path,
        dataset: ScanDataset,
        split: str,
        options: Mapping[str, Any] | None = None,
    ) -> TemporalScores:
        stages = parse(_ScoreOptions, options or {}, "Options").stages
        return scoring.score_predictions(predictions, dataset, split, stages)

    def read_scores(self, document: dict[str, Any]) -> TemporalScores:
        return TemporalScores.from_json(document)

    def workload(
        self, bundle: Bundle, dataset: ScanDataset, split: str, cache: Path
    ) -> Iterator[Callable[[], object]]:
        from perdure.components.segmentation.segmenter import Segmenter

        segmenter = Segmenter(bundle, dataset.classes)
        scans = PreparedScans(dataset, segmenter.settings.prepare, cache)
        for episode in dataset.episodes(split):
            yield partial(segmenter, [scans.load(scan) for scan in episode.scans])

    def serve(self, bundle: Bundle) -> Callable[[Any], Mapping[str, Any]]:
        from perdure.components.segmentation.segmenter import Segmenter
        from perdure.components.segmentation.serving import segment_table

        return partial(segment_table, Segmenter(bundle), [key for key, _ in bundle.card.classes])

    def predict(
        self, bundle: Bundle, inputs: Sequence[Path], out: Path, options: Mapping[str, Any]
    ) -> dict[str, Any]:
        from perdure.components.segmentation.intake import PredictOptions
        from perdure.components.segmentation.predict import predict_scans
        from perdure.components.segmentation.predict_dataset import predict_dataset

        chosen = parse(PredictOptions, options, "Options")
        if len(inputs) == 1 and self.recognises(inputs[0]):
            return predict_dataset(bundle, self.open(inputs[0]), out, chosen)
        for folder in (path for path in inputs if path.is_dir()):
            raise InputError(f"{folder} is a folder. Give scans, or only {self.dataset_hint}.")
        if chosen.format is not None:
            raise InputError("--format is for a whole dataset. Scans are written back as PLY.")
        if chosen.rerun:
            require_rerun()
        result = predict_scans(bundle, inputs, out, chosen)
        if chosen.rerun:
            result["files"].append(str(record_result(out)))
        return result

    def items(self, dataset: ScanDataset, split: str) -> dict[str, list[str]]:
        rooms: dict[str, list[str]] = {}
        for episode in dataset.episodes(split):
            rooms.setdefault(dataset.room(episode.scene), []).append(episode.name)
        return rooms

    def show(
        self, dataset: ScanDataset, split: str, item: str, bundle: Bundle | None, cache: Path
    ) -> View:
        episode = next(episode for episode in dataset.episodes(split) if episode.name == item)
        return views.show_episode(dataset, episode, bundle, cache)

    def show_result(self, folder: Path) -> View | None:
        return views.show_result(folder) if (folder / "changes.json").is_file() else None
