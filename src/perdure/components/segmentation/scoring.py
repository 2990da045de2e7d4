"""Scoring a model, or a folder of predictions, on a split."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from perdure.components.bundle import Bundle
from perdure.components.datasets.base import Episode, ScanDataset
from perdure.components.datasets.cache import PreparedScans
from perdure.components.datasets.truth import truth_of
from perdure.core.errors import InputError, blaming
from perdure.core.files import replacing
from perdure.core.progress import progress_bar
from perdure.core.records import Prediction, Scan
from perdure.metrics import TemporalScores, count_overlaps
from perdure.metrics.overlaps import checked_arrays

MAX_PREDICTION_BYTES = 8 * 2**30
_SCANS_KEPT = 12
_ARRAYS = ("masks", "scores", "labels")


_Predictor = Callable[[Episode], tuple[Prediction, Sequence[float], str]]
"""Gives an episode's prediction, the terms of t-sim, and where the prediction came from."""


def score_model(
    bundle: Bundle, dataset: ScanDataset, split: str, cache: Path | None, stages: int | None = None
) -> TemporalScores:
    from perdure.components.segmentation.segmenter import Segmenter

    segmenter = Segmenter(bundle, dataset.classes)
    load = lru_cache(_SCANS_KEPT)(PreparedScans(dataset, segmenter.settings.prepare, cache).load)

    def predict(episode: Episode) -> tuple[Prediction, Sequence[float], str]:
        with blaming(f"Scene {episode.scene}"):
            result = segmenter([load(scan) for scan in episode.scans])
        return result.over_vertices(), result.similarities.tolist(), "the model"

    return _score(dataset, split, stages, lru_cache(_SCANS_KEPT)(dataset.read), predict)


def score_predictions(
    folder: Path, dataset: ScanDataset, split: str, stages: int | None = None
) -> TemporalScores:
    read = lru_cache(_SCANS_KEPT)(dataset.read)

    def predict(episode: Episode) -> tuple[Prediction, Sequence[float], str]:
        path, covered = folder / f"{episode.name}.npz", episode.scans
        if episode.name == episode.scene or not path.is_file():
            path, covered = folder / f"{episode.scene}.npz", dataset.scenes[episode.scene].scans
        prediction = _read_prediction(path)
        unknown = set(prediction.labels.ravel().tolist()).difference(dataset.classes)
        if unknown:
            raise InputError(
                f"{path} has the label {unknown.pop()!r}, which is not a class of the dataset. "
                f"Use the keys of `classes`: {', '.join(map(str, dataset.classes))}."
            )
        if covered != episode.scans:
            ends = np.cumsum([len(read(scan).points) for scan in covered])
            with blaming(path):
                parts = np.split(checked_arrays(prediction, int(ends[-1]))[0], ends[:-1], 1)
            masks = np.hstack([parts[covered.index(scan)] for scan in episode.scans])
            prediction = replace(prediction, masks=masks)
        return prediction, (), str(path)

    return _score(dataset, split, stages, read, predict)


def _score(
    dataset: ScanDataset,
    split: str,
    stages: int | None,
    read: Callable[[str], Scan],
    predict: _Predictor,
) -> TemporalScores:
    episodes, tables = dataset.episodes(split, stages), []
    if not episodes:
        raise InputError(
            f"No scene in the split '{split}' of {dataset.root} has enough scans for a sequence. "
            "Add scans, or score shorter sequences with --stages."
        )
    for episode in progress_bar("Scoring", len(episodes), episodes):
        truth = truth_of(dataset, episode, [read(scan) for scan in episode.scans])
        prediction, similarities, origin = predict(episode)
        with blaming(f"Scene {episode.scene}, with {origin}"):
            tables.append(
                count_overlaps(prediction, truth, dataset.room(episode.scene), similarities)
            )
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
