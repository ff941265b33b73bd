"""The folder `MODEL.training`: the state that a run resumes from, and the best model so far."""

import contextlib
import csv
import io
import os
import pickle
import re
import shutil
from pathlib import Path
from typing import Any

import torch

from pys2s.errors import InputError
from pys2s.files import atomic_write, lock
from pys2s.model.folder import Model
from pys2s.model.storage import check_destination, reading


class Checkpoints:
    """Manages a run's `initial/`, `step-N/`, `checkpoint.pt` and `log.csv`."""

    def __init__(self, output: Path) -> None:
        self._output = output.resolve()
        self.folder = self._output.with_name(f"{self._output.name}.training")
        self._checkpoint = self.folder / "checkpoint.pt"
        self._lock = -1  # a file descriptor while the folder is locked

    def open(self, resume: bool) -> tuple[Model, dict[str, Any]] | None:
        """Locks the folder; returns an earlier run's initial model and state, if it saved any."""
        check_destination(self._output)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.folder, os.O_RDONLY)
        try:
            lock(self._lock, f"another run is training {self._output}")
        except InputError:
            self._unlock()
            raise
        if not self._checkpoint.exists():
            return None
        if not resume:
            raise InputError(f"{self.folder} has an unfinished run: pass --resume, or delete it")
        with reading(self._checkpoint, RuntimeError, EOFError, pickle.UnpicklingError) as path:
            state = torch.load(path, "cpu", weights_only=True)
        return Model.load(self.folder / "initial"), state

    def close(self) -> None:
        """Unlocks the folder, first deleting our files unless there is a run to resume."""
        if self._lock >= 0 and not self._checkpoint.exists():
            for path in filter(_is_ours, list(self.folder.iterdir())):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            with contextlib.suppress(OSError):
                self.folder.rmdir()
        self._unlock()

    def keep(self, name: str, model: Model) -> None:
        """Saves a model under `name`, and flushes it to disk."""
        _discard(self.folder / name)
        model.save(self.folder / name)
        # The older best is deleted next, so this one must outlast a power cut.
        for path in (self.folder / name).iterdir():
            with path.open("rb") as stream:
                os.fsync(stream.fileno())

    def save(self, state: dict[str, Any], log: list[dict[str, Any]], best: str | None) -> None:
        """Replaces the checkpoint and the log, and deletes every step's model but `best`."""
        # Writing to a file itself, torch would report a full disk as an internal error.
        saved = io.BytesIO()
        torch.save(state, saved)
        with atomic_write(self._checkpoint, self._checkpoint.with_suffix(".new")) as stream:
            stream.write(saved.getbuffer())
        for older in list(self.folder.glob("step-*")):
            if older.name != best and _is_ours(older):
                _discard(older)
        _write_log(self.folder / "log.csv", log)

    def publish(self, best: str, log: list[dict[str, Any]]) -> None:
        """Moves the best model to the output folder, and deletes the checkpoint."""
        check_destination(self._output)
        _write_log(self.folder / best / "log.csv", log)
        (self.folder / best).rename(self._output)
        self._checkpoint.unlink()

    def _unlock(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
        self._lock = -1


def _discard(model: Path) -> None:
    """Deletes a model, renaming it first so that a kill leaves no partial one under its name."""
    hidden = model.with_name(f".{model.name}")
    shutil.rmtree(hidden, ignore_errors=True)
    if model.exists():
        shutil.rmtree(model.rename(hidden))


def _is_ours(path: Path) -> bool:
    return bool(
        re.fullmatch(r"\.?(initial|step-\d+)(\.[0-9a-f]{32})?|checkpoint\.\w+|log\.csv", path.name)
    )


def _write_log(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0] if rows else ()), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
