"""Training's state, saved as it goes, so that a killed run carries on. No pickle is involved."""

import hashlib
import json
from dataclasses import dataclass

import torch
from safetensors.torch import load, save
from torch import Tensor

from perdure.components.faults import outage
from perdure.components.store import Store
from perdure.core.progress import say

Curve = list[tuple[int, dict[str, float]]]
"""The values that training has reported, each with its step."""

_KEPT = 2


@dataclass(frozen=True)
class State:
    step: int
    model: dict[str, Tensor]
    optimizer: dict[int, dict[str, Tensor]]
    curve: Curve


def _name(step: int, content: bytes) -> str:
    return f"{step:09}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


@dataclass(frozen=True)
class Checkpoints:
    store: Store
    seconds: float
    """The time between saves."""

    def _names(self) -> list[str]:
        return [name for name in self.store.listing() if name[:9].isdecimal()]

    def save(self, state: State) -> None:
        tensors = {f"model/{name}": value for name, value in state.model.items()}
        for index, moments in state.optimizer.items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        tensors["curve"] = torch.frombuffer(
            bytearray(json.dumps(state.curve).encode()), dtype=torch.uint8
        )
        content = save(tensors)
        try:
            (self.store / _name(state.step, content)).write(content)
            for name in self._names()[:-_KEPT]:
                (self.store / name).remove()
        except Exception as error:
            # Hours of training should not end because S3 was away for a minute.
            if self.store.local or outage(error) is None:
                raise
            say(f"Step {state.step} could not be saved to {self.store.url}. Training goes on.")

    def latest(self) -> State | None:
        """The newest state that is intact."""
        for name in reversed(self._names()):
            content = (self.store / name).read() or b""
            if _name(int(name[:9]), content) == name:
                return _state(int(name[:9]), load(content))
            say(f"{(self.store / name).url} is damaged. Training goes back to before it.")
            (self.store / name).remove()
        return None


def _state(step: int, tensors: dict[str, Tensor]) -> State:
    curve = [(at, values) for at, values in json.loads(tensors.pop("curve").numpy().tobytes())]
    state = State(step, {}, {}, curve)
    for key, value in tensors.items():
        part, _, name = key.partition("/")
        if part == "model":
            state.model[name] = value
        else:
            index, _, moment = name.partition("/")
            state.optimizer.setdefault(int(index), {})[moment] = value
    return state
