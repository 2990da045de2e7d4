"""The training loop of every task, on Lightning."""

import logging
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from perdure.components.settings import TrainConfig
from perdure.core.errors import InputError, PerdureError
from perdure.core.progress import progress_bar

Losses = Callable[[Any], Mapping[str, Tensor]]
"""Runs the model on a batch and gives the terms whose sum is the loss."""

Report = Callable[[Mapping[str, float], int], None]
"""Takes the mean of each term since the last report, and the number of steps done."""

_REPORT_EVERY = 20


def fit(
    model: nn.Module, losses: Losses, batches: Dataset[Any], config: TrainConfig, report: Report
) -> None:
    """Train `model` in place for `config.steps`, and leave it on the CPU."""
    if config.device == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch sees no GPU. Set train.device=cpu.")
    on_gpu = config.device != "cpu" and torch.cuda.is_available()
    # Lightning's notices are about choices made here, which users cannot act on.
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    loader = DataLoader(
        batches,
        batch_size=None,
        num_workers=config.workers,
        multiprocessing_context="spawn" if config.workers else None,
        generator=torch.Generator(),
    )
    bar: Any = progress_bar("Training", config.steps, unit="step")
    with warnings.catch_warnings(), bar:
        warnings.filterwarnings("ignore", module="lightning")
        trainer = lightning.Trainer(
            accelerator="cuda" if on_gpu else "cpu",
            devices=1,
            precision="bf16-mixed" if on_gpu and torch.cuda.is_bf16_supported() else "32-true",
            max_steps=config.steps,
            accumulate_grad_batches=config.accumulate,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            plugins=[LightningEnvironment()],
        )
        trainer.fit(_Module(model, losses, config, report, bar), loader)
    if trainer.global_step < config.steps:
        raise PerdureError(f"Training was stopped at step {trainer.global_step}. Run it again.")


class _Module(lightning.LightningModule):
    def __init__(
        self, model: nn.Module, losses: Losses, config: TrainConfig, report: Report, bar: Any
    ) -> None:
        super().__init__()
        self.model, self._losses, self._config = model, losses, config
        self._report, self._bar = report, bar
        self._terms: defaultdict[str, list[Tensor]] = defaultdict(list)

    def training_step(self, batch: Any, number: int) -> Tensor:
        # Seeding each batch makes it independent of what ran before.
        torch.manual_seed(self._config.seed * 1_000_003 + number)
        terms = self._losses(batch)
        loss = torch.stack(list(terms.values())).sum()
        for name, value in {"loss": loss, **terms}.items():
            self._terms[name].append(value.detach())
        return loss

    def on_train_batch_end(self, *_: Any) -> None:
        step = self.global_step
        if step == self._bar.n:
            return
        if step % _REPORT_EVERY == 0 or step in (1, self._config.steps):
            means = {name: torch.stack(terms).mean().item() for name, terms in self._terms.items()}
            self._terms.clear()
            if not math.isfinite(means["loss"]):
                raise PerdureError(
                    f"Training diverged by step {step}: the loss is {means['loss']}. "
                    f"Lower train.lr from {self._config.lr:g}, or set train.clip."
                )
            self._report(means | {"lr": self.trainer.optimizers[0].param_groups[0]["lr"]}, step)
            self._bar.set_postfix_str(f"loss {means['loss']:.3f}", refresh=False)
        self._bar.update()

    def on_before_optimizer_step(self, _: Any) -> None:
        if self._config.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters(), self._config.clip, foreach=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        config = self._config
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(
            trained, config.lr, weight_decay=config.weight_decay, fused=True
        )
        # Each phase of the cycle needs a length above zero, however short the run.
        total = max(config.steps, math.ceil(2 / min(config.warmup, 1 - config.warmup)))
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, config.lr, total_steps=total, pct_start=config.warmup
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
