"""The training loop, for any task."""

import dataclasses
import math
import random
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from pys2s.errors import DeviceError, InputError, is_out_of_memory
from pys2s.model.folder import Model
from pys2s.nn.seq2seq import Seq2Seq
from pys2s.training.batches import Example, make_batches
from pys2s.training.checkpoints import Checkpoints
from pys2s.training.fused import FusedLayers
from pys2s.training.loss import batch_loss
from pys2s.training.matmul import CpuArithmetic, TorchArithmetic
from pys2s.training.optimizer import Optimizer
from pys2s.training.processes import Processes
from pys2s.training.schedule import Progress
from pys2s.training.settings import CommonSettings, Observer

_CHECKPOINT_SECONDS = 60
_MAX_GRADIENT_NORM = 1.0
# Under a time limit, validation takes at most about this much of the time.
_VALIDATION_SHARE = 0.1


class TrainingData(NamedTuple):
    """A task's module and examples. `epoch` returns the examples of one epoch."""

    module: Seq2Seq
    epoch: Callable[[random.Random], list[Example]]
    valid: list[Example]
    # A name, and a function of the model and the threads. Higher is better.
    measure: tuple[str, Callable[[Model, int], float]] | None


class Loop:
    """Trains, validates and saves checkpoints. Each process takes a part of every batch.

    The defaults that depend on the data must already be filled in `settings`.
    """

    def __init__(
        self,
        training_data: TrainingData,
        settings: CommonSettings,
        processes: Processes,
        checkpoints: Checkpoints,
        identity: dict[str, str],
    ) -> None:
        device = processes.device
        self._training_data = training_data
        self._settings = settings
        self._processes = processes
        self._checkpoints = checkpoints
        self._identity = identity
        self._module = training_data.module.to(device)
        self._threads = settings.threads or 1
        mixed = settings.precision == "mixed"
        self.arithmetic = (
            CpuArithmetic(mixed, self._threads) if device.type == "cpu" else TorchArithmetic(mixed)
        )
        self._layers = FusedLayers(self.arithmetic, device)
        self._optimizer = Optimizer(self._module, self.arithmetic, settings.weight_decay)
        self.progress = Progress()

    def restore(self, state: dict[str, Any]) -> None:
        self._module.load_state_dict(state["weights"])
        self._optimizer.restore(state["optimizer"])
        self.progress = Progress(**state["progress"])

    def run(self, observer: Observer) -> None:
        """Trains from the current progress until the schedule ends."""
        settings, progress = self._settings, self.progress
        limits = (settings.epochs or math.inf, (settings.max_minutes or math.inf) * 60)
        self._began = time.monotonic() - progress.seconds
        saved_at = progress.seconds
        if settings.initial_model and not progress.step:
            # The result is then never worse than the start.
            self._validate(0, 0, observer)
        while not progress.done:
            rng = random.Random(f"{settings.seed} {progress.epoch}")
            batches = make_batches(self._training_data.epoch(rng), settings.batch_tokens, rng)
            for batch in batches[progress.batch :]:
                try:
                    self._compute_gradient(batch)
                except (MemoryError, RuntimeError) as error:
                    if not is_out_of_memory(error):
                        raise
                    raise DeviceError("out of memory: lower --batch-tokens") from error
                rate = (settings.learning_rate or 0) * progress.advance(len(batches), *limits)
                self._optimizer.step(rate)
                observer.update(progress.share / progress.end, f"epoch {progress.epoch + 1}")
                if due := progress.validation_is_due:
                    self._validate(progress.epoch + progress.batch / len(batches), rate, observer)
                if due or progress.seconds > saved_at + _CHECKPOINT_SECONDS:
                    self._processes.on_rank_zero(self._save)
                    saved_at = progress.seconds
                if progress.done:
                    break

    def _compute_gradient(self, batch: list[Example]) -> None:
        """Runs a batch forward and backward, and leaves the clipped gradient in the optimizer."""
        settings, progress = self._settings, self.progress
        rank, size, _, device = self._processes
        # Every random choice follows from the step, so a checkpoint needs no generator's state.
        seed = random.Random(f"{settings.seed} {progress.step} {rank}").getrandbits(63)
        torch.manual_seed(seed)
        self._layers.begin(seed)
        totals = torch.zeros(2, device=device)  # the loss, and the seconds since the last step
        gradient = self._optimizer.gradient
        if shard := batch[rank::size]:
            loss = batch_loss(self._module.train(), shard, self._layers, settings.label_smoothing)
            (loss / settings.batch_tokens).backward()
            totals[0] = loss.detach()
        # Every process uses the clock of rank 0, so that all follow the same schedule.
        totals[1] = 0 if rank else time.monotonic() - self._began - progress.seconds
        summed_loss, seconds = self._processes.all_reduce(totals).tolist()
        norm = float(self._processes.all_reduce(gradient).norm())
        if not math.isfinite(norm):
            raise InputError("training diverged: lower the learning rate")
        if norm > _MAX_GRADIENT_NORM:
            gradient *= _MAX_GRADIENT_NORM / norm
        progress.seconds += seconds
        progress.loss += summed_loss
        progress.tokens += sum(len(example.target) for example in batch)

    def _validate(self, epoch: float, rate: float, observer: Observer) -> None:
        """Evaluates the model, keeps it if it is the best so far, and logs a row."""
        progress, training_data = self.progress, self._training_data
        model = self._module.to_model(torch.float16)
        loss, measure, seconds = self._processes.on_rank_zero(lambda: self._evaluate(model))
        if self._settings.max_minutes:
            progress.rests_until = progress.seconds + seconds / _VALIDATION_SHARE
        if progress.record_validation(measure, loss, self._settings.patience):
            name = progress.best_name = f"step-{progress.step}"
            self._processes.on_rank_zero(lambda: self._checkpoints.keep(name, model))
        row = {
            "step": progress.step,
            "epoch": round(epoch, 2),
            "minutes": round(progress.seconds / 60, 2),
            "learning_rate": float(f"{rate:.3g}"),
            "tokens_per_second": round(
                progress.tokens / ((progress.seconds - progress.logged_at) or 1)
            ),
            "training_loss": round(progress.loss / progress.tokens, 4) if progress.tokens else None,
            "validation_loss": round(loss, 4),
        }
        if training_data.measure:
            row[training_data.measure[0]] = round(measure, 2)
        progress.log.append(row)
        progress.loss, progress.tokens, progress.logged_at = 0.0, 0, progress.seconds
        observer.say(
            ", ".join(
                f"{name.replace('_', ' ')} {value}"
                for name, value in row.items()
                if value is not None
            )
        )

    @torch.no_grad()
    def _evaluate(self, model: Model) -> tuple[float, float, float]:
        """Returns the validation loss per token, the task's measure, and the seconds taken."""
        began = time.monotonic()
        valid, measure = self._training_data.valid, self._training_data.measure
        loss = 0.0
        for batch in make_batches(valid, 2 * self._settings.batch_tokens, random.Random(0)):
            self._layers.begin(0)
            loss += float(batch_loss(self._module.eval(), batch, self._layers, 0.0))
        tokens = sum(len(example.target) for example in valid)
        measured = measure[1](model, self._threads) if measure else 0.0
        return loss / tokens, measured, time.monotonic() - began

    def _save(self) -> None:
        progress = self.progress
        state = {
            "identity": self._identity,
            "weights": self._module.state_dict(),
            "optimizer": self._optimizer.state(),
            "progress": dataclasses.asdict(progress),
        }
        self._checkpoints.save(state, progress.log, progress.best_name)
