"""A bundle's network, ready to follow objects through pictures of any size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch

from perdure.components.bundle import Bundle
from perdure.components.detection.frames import as_floats, extent_of, lens_of, zoom_of
from perdure.components.detection.settings import DetectionSettings
from perdure.components.weights import load_weights
from perdure.models.detany4d.network import DetAny4D
from perdure.models.detany4d.records import Footage
from perdure.models.detany4d.stream import Prompt, Step, Stream


class Detector:
    def __init__(self, bundle: Bundle) -> None:
        self.settings = cast(DetectionSettings, bundle.settings)
        self.names = [name for _, name in bundle.card.classes]
        self.model = DetAny4D(self.settings.model, self.settings.prepare, len(self.names))
        load_weights(self.model, bundle.weights(), bundle)
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model.eval().to(self._device)

    def step(
        self,
        stream: Stream,
        inputs: np.ndarray,
        size: tuple[int, int],
        intrinsics: np.ndarray | None,
        pose: np.ndarray | None,
        prompts: Mapping[int, Prompt],
        proposals: Sequence[Prompt] | None = None,
    ) -> Step:
        """One encoded frame. What goes in and comes out is in the pixels of its picture."""
        config = self.settings.prepare
        zoom, extent = zoom_of(size, config), extent_of(size, config)
        unknown = np.array([1, 1, extent[0] / 2, extent[1] / 2])
        lens = unknown if intrinsics is None else lens_of(intrinsics, size, config)
        arrays = as_floats(inputs), lens, np.eye(4) if pose is None else pose
        tensors = [
            torch.as_tensor(a, dtype=torch.float32, device=self._device)[None, None] for a in arrays
        ]
        known = [
            torch.tensor([given is not None], device=self._device) for given in (intrinsics, pose)
        ]

        def zoomed(prompt: Prompt) -> Prompt:
            return replace(prompt, rectangle=prompt.rectangle * zoom)

        step = stream.step(
            Footage(*tensors, *known),
            extent,
            {id_: zoomed(prompt) for id_, prompt in prompts.items()},
            None if proposals is None else list(map(zoomed, proposals)),
        )
        return Step(
            [replace(found, rectangle=found.rectangle / zoom) for found in step.detections],
            np.diag([1 / zoom[0], 1 / zoom[1], 1]) @ step.intrinsics,
            step.world_from_camera,
        )
