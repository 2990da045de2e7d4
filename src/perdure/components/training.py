"""The training loop of every task, on Lightning."""

import logging
import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from perdure.components.checkpoints import Checkpoints, Curve, State
from perdure.components.distributed import Ranks, RunningStatistics, followers
from perdure.components.loading import load
from perdure.components.settings import TrainConfig
from perdure.components.task import Training
from perdure.core.errors import InputError, PerdureError
from perdure.core.progress import progress_bar, say

Losses = Callable[[Any], Mapping[str, Tensor]]
"""Runs the model on a batch and gives the terms whose sum is the loss."""

_REPORT_EVERY = 20


@dataclass(frozen=True)
class Hooks:
    """What the first rank does beside training. None of it changes the weights."""

    report: Callable[[Curve], object] = len
    """Takes all the means of the loss's terms so far, whenever there is a new one."""
    checkpoints: Checkpoints | None = None
    milestones: Mapping[int, Callable[[], object]] = field(default_factory=dict)
    """What to call after certain steps."""


def fit(training: Training, config: TrainConfig, hooks: Hooks | None = None) -> Curve:
    """Train the model in place, from its latest checkpoint if any, and leave it on the CPU."""
    hooks, gpus = hooks or Hooks(), torch.cuda.device_count()
    on_gpu = config.device == "cuda" or (config.device == "auto" and gpus > 0)
    if on_gpu and gpus < config.devices:
        raise InputError(
            f"Training needs {config.devices} GPUs, but torch sees {gpus}. Lower train.devices, "
            "or set train.device=cpu."
        )
    state = hooks.checkpoints.latest() if hooks.checkpoints else None
    if state is not None:
        say(f"Carrying on from step {state.step}.")
        training.model.load_state_dict(state.model)
        hooks.report(state.curve)
        if state.step == config.steps:
            return state.curve
    run = partial(_run, training, config, state or State(0, {}, {}, []), on_gpu)
    with followers(config.devices, run, on_gpu):
        return run(0, hooks)


def _run(
    training: Training,
    config: TrainConfig,
    start: State,
    on_gpu: bool,
    rank: int,
    hooks: Hooks | None = None,
) -> Curve:
    # Lightning's notices are about choices made here, which users cannot act on.
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    share = config.accumulate // config.devices
    numbers = [
        step * config.accumulate + rank * share + offset
        for step in range(start.step, config.steps)
        for offset in range(share)
    ]
    loader = load(training.batches, numbers, config.workers, pinned=on_gpu)
    bar: Any = progress_bar(
        "Training", config.steps, unit="step", initial=start.step, disable=rank > 0
    )
    module = _Module(training, config, start, numbers, hooks or Hooks(), bar)
    several = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False)
    with warnings.catch_warnings(), bar:
        warnings.filterwarnings("ignore", module="lightning|torch.nn.parallel")
        trainer = lightning.Trainer(
            accelerator="cuda" if on_gpu else "cpu",
            devices=config.devices,
            strategy=several if config.devices > 1 else "auto",
            use_distributed_sampler=False,
            precision="bf16-mixed" if on_gpu and torch.cuda.is_bf16_supported() else "32-true",
            max_epochs=1,
            accumulate_grad_batches=share,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            plugins=[Ranks(rank)],
        )
        trainer.fit(module, loader)
    if module.step < config.steps:
        raise PerdureError(f"Training was stopped at step {module.step}. Run it again.")
    return module.curve


class _Module(lightning.LightningModule):
    def __init__(
        self,
        training: Training,
        config: TrainConfig,
        start: State,
        numbers: list[int],
        hooks: Hooks,
        bar: Any,
    ) -> None:
        super().__init__()
        self.model, self._losses, self._config = training.model, training.losses, config
        self._start, self._numbers, self._hooks, self._bar = start, numbers, hooks, bar
        self.step, self.curve, self._saved_at = start.step, list(start.curve), time.monotonic()
        self._terms: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._statistics = RunningStatistics(self.model) if config.devices > 1 else None

    def training_step(self, batch: Any, index: int) -> Tensor:
        # Seeding each batch makes it independent of what ran before, and of where it runs.
        torch.manual_seed(self._config.seed * 1_000_003 + self._numbers[index])
        terms = self._losses(batch)
        loss = torch.stack(list(terms.values())).sum()
        for name, value in {"loss": loss, **terms}.items():
            self._terms[name].append(value.detach())
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        if self._start.step + self.global_step == self.step:
            return
        self.step += 1
        if self._statistics is not None:
            self._statistics.merge()
        if self.step % _REPORT_EVERY == 0 or self.step in (1, self._config.steps):
            self._report()
        self._bar.update()
        if self.step in self._hooks.milestones:
            self._hooks.milestones[self.step]()

    def _report(self) -> None:
        means = {name: torch.stack(terms).mean().item() for name, terms in self._terms.items()}
        self._terms.clear()
        last = self.step == self._config.steps
        # The last update is in no loss.
        broken = last and not all(weights.isfinite().all() for weights in self.parameters())
        if broken or not math.isfinite(means["loss"]):
            raise PerdureError(
                f"Training diverged by step {self.step}. Lower train.lr from "
                f"{self._config.lr:g}, or set train.clip."
            )
        optimizer, checkpoints = self.trainer.optimizers[0], self._hooks.checkpoints
        self.curve.append((self.step, means | {"lr": optimizer.param_groups[0]["lr"]}))
        if checkpoints and (last or time.monotonic() - self._saved_at >= checkpoints.seconds):
            moments = optimizer.state_dict()["state"]
            checkpoints.save(State(self.step, self.model.state_dict(), moments, self.curve))
            self._saved_at = time.monotonic()
        self._hooks.report(self.curve)
        self._bar.set_postfix_str(f"loss {means['loss']:.3f}", refresh=False)

    def on_before_optimizer_step(self, _: Any) -> None:
        if self._config.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters(), self._config.clip, foreach=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        config = self._config
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(
            trained, config.lr, weight_decay=config.weight_decay, fused=True
        )
        optimizer.load_state_dict(optimizer.state_dict() | {"state": self._start.optimizer})
        # Each phase of the cycle needs a length above zero, however short the run.
        total = max(config.steps, math.ceil(2 / min(config.warmup, 1 - config.warmup)))
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, config.lr, total_steps=total, pct_start=config.warmup
        )
        # The cycle is a function of the step alone, so it needs no saved state.
        schedule.last_epoch = self._start.step - 1
        with warnings.catch_warnings(action="ignore"):
            schedule.step()
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
