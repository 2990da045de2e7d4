"""Augmentation of whole sequences: every scan of one gets the same warp."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from jaxtyping import Float
from pydantic import Field, NonNegativeFloat, PositiveFloat

from perdure.components.scans.prepare import GREY, oriented, towards_scanner
from perdure.components.segmentation.synthesis import SynthesisConfig
from perdure.core.config import Config
from perdure.core.geometry import rotation, unit
from perdure.core.jit import compiled
from perdure.core.records import Cloud, Sample
from perdure.core.voxels import bounds

Probability = Annotated[float, Field(ge=0, le=1)]


class AugmentConfig(Config):
    """The defaults are Mask3D's. Everything after `color_shift` departs from the paper."""

    flip: Probability = 0.5
    yaw: NonNegativeFloat = 180.0
    """Degrees either way, as is `tilt`."""
    tilt: NonNegativeFloat = 7.5
    scale: float = Field(0.1, ge=0, lt=1)
    elastic: tuple[tuple[PositiveFloat, NonNegativeFloat], ...] = ((0.2, 0.4), (0.8, 1.6))
    """The granularity and magnitude of each elastic distortion."""
    elastic_probability: Probability = 0.95
    brightness: NonNegativeFloat = 0.2
    contrast: NonNegativeFloat = 0.2
    color_shift: NonNegativeFloat = 0.08

    relight: NonNegativeFloat = 0.0
    """How far exposure varies from scan to scan. White balance varies a third as far."""
    recolor: Probability = 0.0
    """The chance that an object, or the background, takes another hue in all scans."""
    drop_color: Probability = 0.0
    drop_normals: Probability = 0.0
    """The chance that normals lose the sign that faces gave them, as a bare cloud's have."""
    drop_background: float = Field(0.0, ge=0, lt=1)
    """The share of background superpoints left out, which makes steps cheaper."""
    keep_background: Probability = 0.0
    """The chance that a sequence is spared that. A model that never saw a whole wall takes one for
    furniture, which t-mAP does not notice, since it ignores masks on the background."""
    synthesis: SynthesisConfig = SynthesisConfig()


def thin_background(cloud: Cloud, share: float, rng: np.random.Generator) -> Cloud:
    kept = (cloud.owners != 0) | (rng.random(len(cloud.owners)) >= share)
    kept[cloud.superpoints[0]] = True
    return cloud.select(kept[cloud.superpoints])


def augment(sample: Sample, config: AugmentConfig, rng: np.random.Generator) -> Sample:
    clouds = list(sample.clouds)
    points = np.concatenate([cloud.points for cloud in clouds])
    if rng.random() < config.elastic_probability:
        for granularity, magnitude in config.elastic:
            points = points + magnitude * _smooth_noise(points, granularity, rng)

    yaw, *tilts = np.radians(rng.uniform(-1, 1, 3) * [config.yaw, config.tilt, config.tilt])
    stretch = rng.uniform(1 - config.scale, 1 + config.scale, 3)
    stretch[:2] *= np.where(rng.random(2) < config.flip, -1, 1)
    warp = rotation(0, tilts[0]) @ rotation(1, tilts[1]) @ rotation(2, yaw) * stretch
    normal_warp = np.linalg.inv(warp).astype(np.float32)
    points = points @ warp.T.astype(np.float32)

    gain = 1 + rng.uniform(-config.contrast, config.contrast)
    shift = rng.uniform(-config.brightness, config.brightness)
    shifts = shift + rng.uniform(-config.color_shift, config.color_shift, 3)
    mixes = {
        owner: _hue_turn(rng)
        for owner in np.unique(np.concatenate([cloud.owners for cloud in clouds])).tolist()
        if rng.random() < config.recolor
    }
    colorless = rng.random() < config.drop_color
    bare = config.drop_normals > 0 and rng.random() < config.drop_normals
    parts = np.split(points, np.cumsum([len(cloud.points) for cloud in clouds])[:-1])
    for stage, (cloud, part) in enumerate(zip(clouds, parts, strict=True)):
        colors = _recolored(cloud, mixes)
        light = np.exp(config.relight * (rng.uniform(-1, 1) + rng.uniform(-1, 1, 3) / 3))
        colors = colors * (gain * light).astype(np.float32) + shifts.astype(np.float32)
        normals = unit(cloud.normals @ normal_warp)
        clouds[stage] = replace(
            cloud,
            points=part,
            colors=np.full_like(colors, GREY) if colorless else colors.clip(0, 1),
            normals=oriented(normals, towards_scanner(part)) if bare else normals,
        )
    return replace(sample, clouds=clouds)


def _hue_turn(rng: np.random.Generator) -> Float[np.ndarray, "3 3"]:
    """A turn of colour space about the grey axis, with some change of saturation and value."""
    angle = rng.uniform(0, 2 * np.pi)
    grey = np.full((3, 3), 1 / 3)
    across = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
    turn = np.cos(angle) * (np.eye(3) - grey) + np.sin(angle) * across
    mix: np.ndarray = (grey + turn * rng.uniform(0.6, 1.4)) * rng.uniform(0.7, 1.3)
    return mix.astype(np.float32)


def _recolored(cloud: Cloud, mixes: dict[int, np.ndarray]) -> np.ndarray:
    if not mixes:
        return cloud.colors
    same = np.eye(3, dtype=np.float32)
    table = np.array([mixes.get(owner, same) for owner in cloud.owners.tolist()])
    return _mix(cloud.colors, table, cloud.superpoints)


@compiled
def _mix(colors: np.ndarray, mixes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    mixed = np.zeros(colors.shape, np.float32)
    for row in range(len(colors)):
        for out in range(3):
            for channel in range(3):
                mixed[row, out] += mixes[groups[row], out, channel] * colors[row, channel]
    return mixed


def _smooth_noise(
    points: Float[np.ndarray, "n 3"], granularity: float, rng: np.random.Generator
) -> Float[np.ndarray, "n 3"]:
    """White noise on a grid, blurred twice by a box of three cells and sampled at the points."""
    from scipy import ndimage

    low, high = bounds(points)
    noise = rng.standard_normal((3, *((high - low) // granularity + 3).astype(int)), np.float32)
    for _ in range(2):
        noise = ndimage.uniform_filter(noise, (1, 3, 3, 3), mode="constant")
    cells = ((points - low) / granularity + 1).T
    return np.stack([ndimage.map_coordinates(axis, cells, order=1) for axis in noise], 1)
