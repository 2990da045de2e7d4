"""Turning words into box prompts, with a 2D detector from transformers."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL.Image import Image

from perdure.components.detection.settings import TextConfig
from perdure.core import boxes
from perdure.core.errors import InputError
from perdure.models.detany4d.foundation import from_hub, load_strictly
from perdure.models.detany4d.records import Kind
from perdure.models.detany4d.stream import Prompt

_SAME = 0.6


class WordFinder:
    """An open-vocabulary detector takes any words. Any other must have them among its labels."""

    def __init__(self, config: TextConfig, words: Sequence[str]) -> None:
        from transformers.models.auto.modeling_auto import (
            MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES as OPEN,
        )

        described = from_hub("AutoConfig", config.detector)
        self._words, self._threshold = [word.lower() for word in words], config.threshold
        self._open = described.model_type in OPEN
        self._labels = {int(key): name.lower() for key, name in described.id2label.items()}
        for word in (w for w in self._words if not self._open and w not in self._labels.values()):
            known = ", ".join(sorted(set(self._labels.values()) - {"n/a"}))
            raise InputError(f"{config.detector} does not know '{word}'. Choose from {known}.")
        kind = "ZeroShot" * self._open
        self._model = load_strictly(f"AutoModelFor{kind}ObjectDetection", config.detector)
        self._processor = from_hub(
            "AutoProcessor" if self._open else "AutoImageProcessor", config.detector
        )

    @torch.inference_mode()
    def __call__(self, picture: Image) -> list[Prompt]:
        text = {"text": [self._words]} if self._open else {}
        inputs = self._processor(images=picture, return_tensors="pt", **text)
        outputs = self._model(**inputs.to(self._model.device))
        limits = {"threshold": self._threshold, "target_sizes": [picture.size[::-1]]}
        if self._open:
            found = self._processor.post_process_grounded_object_detection(
                outputs, text_labels=[self._words], **limits
            )[0]
            names = found["text_labels"]
        else:
            found = self._processor.post_process_object_detection(outputs, **limits)[0]
            names = [self._labels[label] for label in found["labels"].tolist()]
        rectangles = found["boxes"].cpu().numpy().astype(float).clip(0, picture.size * 2)
        ious, kept = boxes.rectangle_iou(rectangles, rectangles), list[int]()
        for row in np.argsort(-found["scores"].cpu().numpy()).tolist():
            if (self._open or names[row] in self._words) and (ious[row, kept] < _SAME).all():
                kept.append(row)
        return [Prompt(rectangles[row], Kind.BOX, names[row]) for row in kept]
