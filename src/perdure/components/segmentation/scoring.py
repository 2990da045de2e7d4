"""Scoring a model, or a folder of predictions, on a split."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from perdure.components.bundle import Bundle
from perdure.components.scans.cache import PreparedScans
from perdure.components.scans.dataset import ScanDataset
from perdure.components.scans.truth import read_truth
from perdure.core.errors import InputError, blaming
from perdure.core.files import replacing
from perdure.core.progress import progress_bar
from perdure.core.records import Prediction
from perdure.metrics import TemporalScores, count_overlaps

MAX_PREDICTION_BYTES = 8 * 2**30
_ARRAYS = ("masks", "scores", "labels")


def score_model(
    bundle: Bundle, dataset: ScanDataset, split: str, cache: Path | None
) -> TemporalScores:
    from perdure.components.segmentation.segmenter import Segmenter

    segmenter = Segmenter(bundle, dataset.classes)
    scans = PreparedScans(dataset, segmenter.settings.prepare, cache)

    def predict(name: str) -> tuple[Prediction, Sequence[float], str]:
        result = segmenter([scans.load(scan) for scan in dataset.scenes[name].scans])
        return result.over_vertices(), result.similarities.tolist(), f"Scene {name}"

    return _score(dataset, split, predict)


def score_predictions(folder: Path, dataset: ScanDataset, split: str) -> TemporalScores:
    def predict(name: str) -> tuple[Prediction, Sequence[float], str]:
        path = folder / f"{name}.npz"
        prediction = _read_prediction(path)
        unknown = set(prediction.labels.ravel().tolist()).difference(dataset.classes)
        if unknown:
            raise InputError(
                f"{path} has the label {unknown.pop()!r}, which is not a class of the dataset. "
                f"Use the keys of `classes`: {', '.join(map(str, dataset.classes))}."
            )
        return prediction, (), f"Scene {name}, with {path}"

    return _score(dataset, split, predict)


def _score(
    dataset: ScanDataset,
    split: str,
    predict: Callable[[str], tuple[Prediction, Sequence[float], str]],
) -> TemporalScores:
    names, tables = list(dataset.split(split)), []
    for name in progress_bar("Scoring scenes", len(names), names):
        truth = read_truth(dataset, name)
        prediction, similarities, origin = predict(name)
        with blaming(origin):
            tables.append(count_overlaps(prediction, truth, dataset.room(name), similarities))
    return TemporalScores(tables, dataset.classes)


def _read_prediction(path: Path) -> Prediction:
    if not path.is_file():
        raise InputError(f"{path} is missing. Write one file for each scene, even with no masks.")
    try:
        with zipfile.ZipFile(path) as packed:
            if sum(member.file_size for member in packed.filelist) > MAX_PREDICTION_BYTES:
                raise ValueError(f"it unpacks to over {MAX_PREDICTION_BYTES >> 30} GB")
        with np.load(path, allow_pickle=False) as archive:
            return Prediction(*(archive[name] for name in _ARRAYS))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, MemoryError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read: {error}. Save masks, scores and labels as plain arrays, "
            "with numpy.savez."
        ) from error


def write_prediction(path: Path, prediction: Prediction) -> None:
    with replacing(path) as scratch:
        np.savez_compressed(scratch, **vars(prediction))
