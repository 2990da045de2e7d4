"""Detection as a task of the platform."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from perdure.components.bundle import Bundle
from perdure.components.clips.dataset import HINT, ClipDataset, is_clips
from perdure.components.detection import scoring
from perdure.components.detection.frames import FRAME_CODE, PreparedFrames
from perdure.components.detection.manifests import describe_split, shared_scenes
from perdure.components.detection.settings import DetectionSettings
from perdure.components.detection.views import show_clip
from perdure.components.provenance import source_digest
from perdure.components.task import Manifest, Task, Training, View
from perdure.components.validation import Inspection
from perdure.core.config import Config, override, parse
from perdure.metrics import DetectionScores

_READERS = (
    *FRAME_CODE,
    "components/clips/dataset.py",
    "components/clips/omni3d.py",
    "core/boxes.py",
)
_NETWORK = (*_READERS, "components/weights.py", "models/detany4d")
_CODE = {
    "validate": (*_READERS, "components/clips/inspection.py", "components/validation.py"),
    "prepare": (*_READERS, "components/detection/manifests.py"),
    "train": (
        *_NETWORK,
        "components/detection/batches.py",
        "components/distributed.py",
        "components/training.py",
    ),
    "evaluate": (
        *_NETWORK,
        "components/detection/detector.py",
        "components/detection/scoring.py",
        "metrics",
        "models/baselines/smoothing.py",
    ),
}


class Detection(Task[DetectionSettings, ClipDataset]):
    settings_type = DetectionSettings
    presets = Path(__file__).parent / "presets"
    demo_preset = "small"
    command = "detect"
    demo_input = "data/val0000"
    viewer = "clips"
    dataset_hint = HINT
    headline = (
        "ap3d",
        "var_v",
        "var_c",
        "true_var_v",
        "true_var_c",
        "f1_25",
        "f1_50",
        "id_switches",
    )
    table_columns: ClassVar = {
        "AP3D": ("ap3d",),
        "Var_v": ("var_v",),
        "Var_c": ("var_c",),
        "F1 at 0.25": ("f1_25",),
        "F1 at 0.5": ("f1_50",),
    }
    grids = Path(__file__).parent / "grids"

    def code_digests(self) -> dict[str, str]:
        return {stage: source_digest(paths) for stage, paths in _CODE.items()}

    def recognises(self, path: Path) -> bool:
        return is_clips(path)

    def open(self, path: Path) -> ClipDataset:
        return ClipDataset.open(path)

    def mix(self, dataset: ClipDataset, extra: ClipDataset) -> ClipDataset:
        return dataset.mixed(extra)

    def default_preset(self, dataset: ClipDataset) -> str:
        return "small"

    def generate(self, folder: Path, overrides: Sequence[str]) -> None:
        from perdure.components.clips.sources import ClipsConfig, generated
        from perdure.components.clips.writing import write_clips

        config = override(ClipsConfig(), overrides)
        write_clips(folder, generated(config), config)

    def inspect(
        self, dataset: ClipDataset, for_training: bool, record: Path | None = None
    ) -> Inspection:
        from perdure.components.clips.inspection import inspect_clips

        return inspect_clips(dataset, for_training, record)

    def prepare(
        self, dataset: ClipDataset, settings: DetectionSettings, cache: Path, splits: Sequence[str]
    ) -> dict[str, Manifest]:
        return {
            split: describe_split(_frames(dataset, split, settings, cache), dataset.classes)
            for split in splits
        }

    def is_labelled(self, dataset: ClipDataset, split: str) -> bool:
        return split in dataset.splits and not dataset.splits[split].ignored.all()

    def shared_data(self, trained_on: Sequence[Any], held_out: Sequence[Any]) -> list[str]:
        return shared_scenes(trained_on, held_out)

    def training(
        self, dataset: ClipDataset, settings: DetectionSettings, cache: Path, start: Bundle | None
    ) -> Training:
        import torch

        from perdure.components.detection.batches import Batches
        from perdure.components.weights import warm_start
        from perdure.models.detany4d.losses import losses
        from perdure.models.detany4d.network import DetAny4D

        model = DetAny4D(settings.model, settings.prepare, len(dataset.classes))
        if start is not None:
            warm_start(model, dataset.classes, start)
        batches = Batches(_frames(dataset, "train", settings, cache), dataset.classes, settings)
        model.seen_classes |= torch.from_numpy(batches.seen)
        return Training(model, partial(losses, model), batches)

    def score_model(
        self,
        bundle: Bundle,
        dataset: ClipDataset,
        split: str,
        cache: Path | None,
        options: Mapping[str, Any] | None = None,
    ) -> DetectionScores:
        chosen = parse(scoring.ScoreOptions, options or {}, "Options")
        return scoring.score_model(bundle, dataset, split, cache, chosen)

    def score_predictions(
        self,
        predictions: Path,
        dataset: ClipDataset,
        split: str,
        options: Mapping[str, Any] | None = None,
    ) -> DetectionScores:
        parse(Config, options or {}, "Options")
        return scoring.score_predictions(predictions, dataset, split)

    def read_scores(self, document: dict[str, Any]) -> DetectionScores:
        return DetectionScores.from_json(document)

    def workload(
        self, bundle: Bundle, dataset: ClipDataset, split: str, cache: Path
    ) -> Iterator[Callable[[], object]]:
        from perdure.components.detection.detector import Detector

        detector = Detector(bundle)
        # Without the cache, so that the frozen encoders' time counts.
        frames = _frames(dataset, split, detector.settings, None)

        def run(span: range) -> object:
            return list(scoring.run_clip(detector, frames, span, scoring.ScoreOptions()))

        return (partial(run, span) for span in frames.labels.clips())

    def serve(self, bundle: Bundle) -> Callable[[Any], Mapping[str, Any]]:
        from perdure.components.detection.detector import Detector
        from perdure.components.detection.serving import detect_table

        return partial(detect_table, Detector(bundle))

    def predict(
        self, bundle: Bundle, inputs: Sequence[Path], out: Path, options: Mapping[str, Any]
    ) -> dict[str, Any]:
        from perdure.components.detection.detect import detect
        from perdure.components.detection.inputs import DetectOptions

        return detect(bundle, inputs[0], out, parse(DetectOptions, options, "Options"))

    def items(self, dataset: ClipDataset, split: str) -> dict[str, list[str]]:
        labels, scenes = dataset.split(split), dict[str, list[str]]()
        for image in (labels.images[span.start] for span in labels.clips()):
            scenes.setdefault(image.scene, []).append(image.clip)
        return scenes

    def show(
        self, dataset: ClipDataset, split: str, item: str, bundle: Bundle | None, cache: Path
    ) -> View:
        return show_clip(dataset, split, item, bundle, cache)


def _frames(
    dataset: ClipDataset, split: str, settings: DetectionSettings, cache: Path | None
) -> PreparedFrames:
    return PreparedFrames(dataset.root, dataset.split(split), settings.prepare, cache)
