"""Sets a run up, new or resumed, and leaves its best model in the output folder."""

import dataclasses
import hashlib
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch

from pys2s.devices.hardware import available_cpus
from pys2s.errors import InputError
from pys2s.model.folder import Model
from pys2s.nn.seq2seq import Seq2Seq
from pys2s.training.checkpoints import Checkpoints
from pys2s.training.loop import Loop, TrainingData
from pys2s.training.processes import join_processes
from pys2s.training.settings import CommonSettings, Observer

# Without a limit, a run has this many epochs, or more if they would give fewer updates than that.
_USUAL_EPOCHS, _USUAL_UPDATES, _MOST_EPOCHS = 10, 4000, 100
_FEW_UPDATES = 300
# These may change when a run is resumed.
_FREE_SETTINGS = ("resume", "threads", "device")


class Task(Protocol):
    """What the trainer needs from a kind of data: text, captions or speech."""

    def initial_model(self) -> Model:
        """Returns the model to start from. Called only on rank 0, and only for a new run."""

    def training_data(self, module: Seq2Seq) -> TrainingData: ...


def run(
    open_task: Callable[[Observer], Task],
    output: Path,
    settings: CommonSettings,
    observer: Observer,
) -> None:
    """Trains the task that `open_task` creates, and saves its best model as `output`."""
    began = time.monotonic()
    with (
        join_processes(settings.device) as processes,
        closing(Checkpoints(output)) as checkpoints,
        torch.random.fork_rng([processes.device] if settings.device == "cuda" else []),
        torch.enable_grad(),
        torch_threads(1),  # more would spin beside ours
    ):
        torch.manual_seed(settings.seed)
        observer = Observer(lambda _: None) if processes.rank else observer
        saved = processes.on_rank_zero(lambda: checkpoints.open(settings.resume))
        task = open_task(observer)
        model = saved[0] if saved else processes.on_rank_zero(task.initial_model)
        training_data = task.training_data(Seq2Seq.from_model(model))
        identity, tokens = _identify(training_data, settings)
        threads = max(1, available_cpus() // processes.local_size)
        settings = _with_defaults(settings, tokens, threads)
        training_data.module.set_dropout(settings.dropout or 0.0)
        loop = Loop(training_data, settings, processes, checkpoints, identity)
        if saved:
            changed = [name for name in identity if saved[1]["identity"][name] != identity[name]]
            if changed:
                raise InputError(
                    f"cannot resume: {changed[0]} has changed. "
                    f"To start again, delete {checkpoints.folder}"
                )
            loop.restore(saved[1])
        else:
            processes.on_rank_zero(lambda: checkpoints.keep("initial", model))
            setup = processes.on_rank_zero(lambda: time.monotonic() - began)
            loop.progress.seconds = loop.progress.setup_seconds = loop.progress.logged_at = setup
        summary = (
            f"{sum(each.size for each in model.weights.values()):,} parameters, {tokens:,} tokens "
            f"an epoch, dropout {settings.dropout}, {loop.arithmetic.precision} products"
        )
        if saved:
            summary += f"; going on from step {loop.progress.step}"
        observer.say(summary)
        loop.run(observer)
        best = str(loop.progress.best_name)
        processes.on_rank_zero(lambda: checkpoints.publish(best, loop.progress.log))
    if loop.progress.step < _FEW_UPDATES and not settings.initial_model:
        observer.say(f"only {loop.progress.step} updates: a new model needs a thousand or more")
    observer.say(f"saved {output}, from {best.replace('-', ' ')}")


def _identify(training_data: TrainingData, settings: CommonSettings) -> tuple[dict[str, str], int]:
    """Returns the values that must not change on resuming, and the tokens in an epoch."""
    examples = training_data.epoch(random.Random(0))
    digest = hashlib.sha256()
    for source, target in (*examples, *training_data.valid):
        digest.update(repr((source if isinstance(source, list) else len(source), target)).encode())
    values: dict[str, Any] = vars(settings) | {"the data": digest.hexdigest()}
    identity = {name: repr(value) for name, value in values.items() if name not in _FREE_SETTINGS}
    return identity, sum(example.size for example in examples)


def _with_defaults(settings: CommonSettings, tokens: int, threads: int) -> CommonSettings:
    """Fills in the settings that were left as None.

    Less data gets more epochs and dropout. Fine-tuning gets a lower learning rate, a lower cap on
    dropout, and no extra epochs.
    """
    is_new = not settings.initial_model
    epochs = math.ceil(_USUAL_UPDATES * settings.batch_tokens / tokens) if is_new else 0
    most_dropout = 0.35 if is_new else 0.15
    defaults: dict[str, Any] = {
        "threads": threads,
        "learning_rate": 6e-3 if is_new else 1e-3,
        "dropout": round(min(most_dropout, max(0.05, 0.35 * (400_000 / tokens) ** 0.6)), 2),
        "epochs": None if settings.max_minutes else min(max(_USUAL_EPOCHS, epochs), _MOST_EPOCHS),
    }
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **unset)


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """Sets torch's thread count for a block; None is all available CPUs."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or available_cpus())
    try:
        yield
    finally:
        torch.set_num_threads(before)
