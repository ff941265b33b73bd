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
from pys2s.training.settings import Learning, Observer

# Without a limit, a run has this many epochs, or more if they would give fewer updates than that.
_USUAL_EPOCHS, _USUAL_UPDATES, _MOST_EPOCHS = 10, 4000, 100
_FEW_UPDATES = 300
# These may change when a run is resumed.
_FREE_SETTINGS = ("resume", "threads", "device")


class Task(Protocol):
    def initial_model(self) -> Model:
        """The model to start from. Only the first process is asked, and only for a new run."""

    def training_data(self, module: Seq2Seq) -> TrainingData: ...


def run(
    open_task: Callable[[Observer], Task], output: Path, settings: Learning, observer: Observer
) -> None:
    began = time.monotonic()
    with (
        join_processes(settings.device) as processes,
        closing(Checkpoints(output)) as checkpoints,
        torch.random.fork_rng([processes.device] * (settings.device == "cuda")),
        torch.enable_grad(),
        torch_threads(1),  # more would spin beside ours
    ):
        torch.manual_seed(settings.seed)
        observer = Observer(lambda _: None) if processes.rank else observer
        saved = processes.first(lambda: checkpoints.open(settings.resume))
        task = open_task(observer)
        model = saved[0] if saved else processes.first(task.initial_model)
        training_data = task.training_data(Seq2Seq.from_model(model))
        identity, tokens = _identify(training_data, settings)
        threads = max(1, available_cpus() // processes.neighbours)
        settings = _completed(settings, tokens, threads)
        training_data.module.set_dropout(settings.dropout or 0.0)
        loop = Loop(training_data, settings, processes, checkpoints, identity)
        if saved:
            if changed := [
                name for name in identity if saved[1]["identity"][name] != identity[name]
            ]:
                raise InputError(
                    f"cannot resume: {changed[0]} has changed. "
                    f"To start again, delete {checkpoints.folder}"
                )
            loop.restore(saved[1])
        else:
            processes.first(lambda: checkpoints.keep("initial", model))
            setup = processes.first(lambda: time.monotonic() - began)
            loop.progress.seconds = loop.progress.setup_seconds = loop.progress.logged_at = setup
        observer.say(
            f"{sum(each.size for each in model.weights.values()):,} parameters, {tokens:,} tokens "
            f"an epoch, dropout {settings.dropout}, {loop.arithmetic.precision} products"
            + f"; going on from step {loop.progress.step}"
            * bool(saved)
        )
        loop.run(observer)
        best = str(loop.progress.best_name)
        processes.first(lambda: checkpoints.publish(best, loop.progress.log))
    if loop.progress.step < _FEW_UPDATES and not settings.initial_model:
        observer.say(f"only {loop.progress.step} updates: a new model needs a thousand or more")
    observer.say(f"saved {output}, from {best.replace('-', ' ')}")


def _identify(training_data: TrainingData, settings: Learning) -> tuple[dict[str, str], int]:
    """What a resumed run must share with the one before it; and an epoch's size."""
    examples, digest = training_data.epoch(random.Random(0)), hashlib.sha256()
    for source, target in (*examples, *training_data.valid):
        digest.update(repr((source if isinstance(source, list) else len(source), target)).encode())
    values: dict[str, Any] = vars(settings) | {"the data": digest.hexdigest()}
    identity = {name: repr(value) for name, value in values.items() if name not in _FREE_SETTINGS}
    return identity, sum(example.size for example in examples)


def _completed(settings: Learning, tokens: int, threads: int) -> Learning:
    """Less data gets more epochs and more dropout, but a trained model is handled gently."""
    is_new = not settings.initial_model
    epochs = math.ceil(is_new * _USUAL_UPDATES * settings.batch_tokens / tokens)
    usual: dict[str, Any] = {
        "threads": threads,
        "learning_rate": 6e-3 if is_new else 1e-3,
        "dropout": round(
            min(0.35 if is_new else 0.15, max(0.05, 0.35 * (400_000 / tokens) ** 0.6)), 2
        ),
        "epochs": None if settings.max_minutes else min(max(_USUAL_EPOCHS, epochs), _MOST_EPOCHS),
    }
    left_open = {name: value for name, value in usual.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **left_open)


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or available_cpus())
    try:
        yield
    finally:
        torch.set_num_threads(before)
