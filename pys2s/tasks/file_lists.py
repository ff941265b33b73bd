"""What the training of captions and of speech share: lists of files, each with its text."""

import collections
import functools
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pys2s.arguments import File
from pys2s.errors import InputError
from pys2s.model.folder import Model
from pys2s.nn.seq2seq import Seq2Seq
from pys2s.text.tables import read_rows
from pys2s.text.tokenizer import normalize
from pys2s.training import corpus, trainer
from pys2s.training.batches import Example
from pys2s.training.corpus import Pair
from pys2s.training.settings import CommonSettings, Observer


def read_list(
    path: Path, folder: File | None, encoding: str, say: Callable[[str], None]
) -> list[Pair]:
    """Reads a table whose first two columns are files and their texts.

    A file's name is relative to `folder`, or else to the list.
    """
    pairs = []
    for index, (line, cells) in enumerate(read_rows(path, encoding)):
        if len(cells) < 2:
            raise InputError(f"{path}, line {line}: expected a file's name, a tab and its text")
        file = Path(folder or path.parent) / cells[0]
        if file.is_file():
            pairs.append(Pair(str(file), normalize(cells[1]), line))
        elif index > 0 or file.suffix:  # A first row that names no file is the heading.
            raise InputError(f"{path}, line {line}: there is no file {file}; see --folder")
    return corpus.keep(pairs, [bool(pair.target) for pair in pairs], f"{path}: without text", say)


def train_on_list(
    task_type: Callable[..., trainer.Task],
    settings: CommonSettings,
    data: File,
    output: File,
    valid_data: File | None,
    folder: File | None,
    observer: Observer | None,
) -> None:
    """Reads a list of files and texts, splits off validation data, and trains a task on it."""

    def open_task(observer: Observer) -> trainer.Task:
        read = functools.partial(
            read_list, folder=folder, encoding=settings.encoding, say=observer.say
        )
        pairs = read(Path(data))
        splits = (
            (pairs, read(Path(valid_data))) if valid_data else corpus.hold_out(pairs, observer.say)
        )
        initial = Model.load(settings.initial_model) if settings.initial_model else None
        return task_type(*splits, initial, settings, observer)

    trainer.run(open_task, Path(output), settings, observer or Observer())


def make_examples(
    pairs: list[Pair], features: dict[str, np.ndarray], module: Seq2Seq
) -> list[Example]:
    """Pairs each file's features with its text's ids, followed by EOS."""
    assert module.target_tokenizer
    texts = module.target_tokenizer.encode([pair.target for pair in pairs])
    eos = module.config.eos_id
    return [
        Example(features[pair.source], [*ids, eos]) for pair, ids in zip(pairs, texts, strict=True)
    ]


def references_by_file(pairs: list[Pair]) -> tuple[list[str], list[list[str]]]:
    """Returns the distinct files, and their texts as lists of references for BLEU.

    List i has each file's i-th text, or a blank where the file has fewer.
    """
    texts = collections.defaultdict(list)
    for file, text, _ in pairs:
        texts[file].append(text)
    return list(texts), list(map(list, itertools.zip_longest(*texts.values(), fillvalue="")))
