"""Loading a bundle's weights into a network, whose classes may differ from the bundle's."""

from collections.abc import Mapping

import torch

from perdure.components.bundle import Bundle
from perdure.core.errors import InputError


def class_keys(own: Mapping[int, str], other: Mapping[int, str]) -> list[int | None]:
    """The key in `other` of each class of `own`, or None.

    Classes are known by name, so renumbering them is harmless. While some names agree, a class
    that kept its key under a new name is taken as renamed.
    """
    by_name = {name.casefold(): key for key, name in other.items()}
    keys = [by_name.get(name.casefold()) for name in own.values()]
    unclaimed = set(other).difference(keys) if set(keys) != {None} else set()
    return [
        old if key is None and old in unclaimed else key for key, old in zip(keys, own, strict=True)
    ]


def load_weights(
    model: torch.nn.Module, weights: Mapping[str, torch.Tensor], bundle: Bundle
) -> None:
    wanted = {name: value.shape for name, value in model.state_dict().items()}
    given = {name: value.shape for name, value in weights.items()}
    if misfits := sorted({name for name, _ in wanted.items() ^ given.items()}):
        raise InputError(
            f"The weights in {bundle.folder} do not fit these model settings, starting with "
            f"{misfits[0]}. Use the settings that its bundle.json lists."
        )
    model.load_state_dict(weights)


def warm_start(model: torch.nn.Module, classes: Mapping[int, str], bundle: Bundle) -> None:
    """Load a bundle's weights. A class that it does not know keeps its fresh ones."""
    weights, fresh = bundle.weights(), model.state_dict()
    rows = {key: row for row, key in enumerate(classes)}
    keys = class_keys(dict(bundle.card.classes), classes)
    moves = [(old, rows[key]) for old, key in enumerate(keys) if key is not None]
    for name in weights.keys() & fresh.keys():
        by_class = any(part.endswith("classes") for part in name.split("."))
        if by_class and weights[name].shape[1:] == fresh[name].shape[1:]:
            # A row after the classes' own stands for no object.
            for old, new in moves + [(-1, -1)] * (len(fresh[name]) > len(classes)):
                fresh[name][new] = weights[name][old]
            weights[name] = fresh[name]
    load_weights(model, weights, bundle)
