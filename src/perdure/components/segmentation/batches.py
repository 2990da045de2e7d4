"""Training batches. Each is a function of the seed and its number, whoever makes it."""

from collections import OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from perdure.components.datasets.cache import PreparedScans
from perdure.components.scans.prepare import Prepared, in_one_frame
from perdure.components.segmentation.augment import augment, thin_background
from perdure.components.segmentation.settings import SegmentationSettings
from perdure.components.segmentation.synthesis import Donor, synthesize
from perdure.core.records import NO_CLASS, Sample
from perdure.models.methods import METHODS
from perdure.models.rescene4d.batch import count_voxels

_POINTS_IN_MEMORY = 20_000_000


class Batches(Dataset[Any]):
    """Sequences of the training split alone, with their scans in random order."""

    def __init__(self, scans: PreparedScans, settings: SegmentationSettings) -> None:
        self._scans, self._settings = scans, settings
        weights = scans.dataset.draw_weights(settings.train.extra_share)
        self._scenes = [scans.dataset.scenes[name] for name in weights]
        self._chances = np.array(list(weights.values())) / sum(weights.values())
        self._class_of = {label: index for index, label in enumerate(scans.dataset.classes)}
        self._recent: OrderedDict[str, Prepared] = OrderedDict()
        self._points_held = 0

    def __len__(self) -> int:
        return self._settings.train.steps * self._settings.train.accumulate

    def __getitem__(self, number: int) -> Any:
        train, voxel_size = self._settings.train, self._settings.model.voxel_size
        rng = np.random.default_rng([train.seed, number])
        samples: list[Sample] = []
        room = train.voxel_budget
        while len(samples) < train.batch_size:
            # A view does not depend on the seed, so that a grid's trials share it.
            own = np.random.default_rng([rng.integers(train.views)]) if train.views else rng
            sample = self.draw(own)
            voxels = count_voxels(sample, voxel_size)
            if samples and voxels > room:
                break
            while voxels > room:
                sample = _crop(sample, 0.95 * room / voxels, own)
                voxels = count_voxels(sample, voxel_size)
            samples.append(sample)
            room -= voxels
        return METHODS[self._settings.model.method].batch(samples, self._settings.model)

    def draw(self, rng: np.random.Generator) -> Sample:
        config = self._settings.augment
        scene = self._scenes[rng.choice(len(self._scenes), p=self._chances)]
        count = rng.choice(self._settings.train.stages)
        scans = [self._load(scene.scans[i]) for i in rng.permutation(len(scene.scans))[:count]]
        classes = {
            instance: self._class_of.get(label, NO_CLASS)
            for scan in scans
            for instance, label in scan.objects.tolist()
        }
        clouds = in_one_frame(scans)
        spared = config.keep_background > 0 and rng.random() < config.keep_background
        if config.drop_background and not spared:
            clouds = [thin_background(cloud, config.drop_background, rng) for cloud in clouds]
        sample = Sample(clouds, classes)
        if rng.random() < config.synthesis.probability:
            donors = (self._donor(rng) for _ in range(rng.integers(config.synthesis.objects) + 1))
            found = [donor for donor in donors if donor is not None]
            sample = synthesize(
                sample, found, config.synthesis, self._settings.model.voxel_size, rng
            )
        return augment(sample, config, rng)

    def _donor(self, rng: np.random.Generator) -> Donor | None:
        scene = self._scenes[rng.choice(len(self._scenes), p=self._chances)]
        scans = [self._load(scan) for scan in scene.scans]
        objects = np.concatenate([scan.objects for scan in scans])
        if not len(objects):
            return None
        instance, label = objects[rng.integers(len(objects))].tolist()
        views = [scan.cloud for scan in scans if (scan.cloud.owners == instance).any()]
        category = self._class_of.get(label, NO_CLASS)
        return Donor(views, instance, category) if views else None

    def _load(self, name: str) -> Prepared:
        if name not in self._recent:
            self._recent[name] = self._scans.load(name)
            self._points_held += len(self._recent[name].superpoints)
        self._recent.move_to_end(name)
        while self._points_held > _POINTS_IN_MEMORY and len(self._recent) > 1:
            self._points_held -= len(self._recent.popitem(last=False)[1].superpoints)
        return self._recent[name]


def _crop(sample: Sample, share: float, rng: np.random.Generator) -> Sample:
    """About `share` of the points: one square column, the same in every scan."""
    points = np.concatenate([cloud.points[:, :2] for cloud in sample.clouds])
    distances = np.abs(points - points[rng.integers(len(points))]).max(1)
    keep = np.zeros(len(points), bool)
    count = max(int(share * len(points)), 1)
    keep[np.argpartition(distances, count)[:count]] = True
    parts = np.split(keep, np.cumsum([len(cloud.points) for cloud in sample.clouds])[:-1])
    clouds = [c.select(part) for c, part in zip(sample.clouds, parts, strict=True) if part.any()]
    return replace(sample, clouds=clouds)
