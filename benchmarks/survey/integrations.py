"""Hugging Face's `generate` on t5-small, and a Ray dataset."""

import functools
import logging
from collections.abc import Iterator
from typing import Any

import ray.data
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks import script
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race
from pys2s.integrations.ray import translate_dataset
from pys2s.integrations.transformers import generate
from pys2s.options import AS_WRITTEN

NAME = "google-t5/t5-small"


def hugging_face_races(inputs: Inputs) -> Iterator[Race]:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForSeq2SeqLM.from_pretrained(NAME)
    # Ids would differ in every row if one near-tie changed the batch's padding.
    texts = functools.partial(tokenizer.batch_decode, skip_special_tokens=True)
    for case, count in (("1 news line", 1), ("32 news lines", 32)):
        lines = [
            f"translate English to German: {each}" for each in inputs.lines("news", count, "en")
        ]
        given = dict(tokenizer(lines, padding=True, return_tensors="pt"))
        given |= {"num_beams": 4, "max_new_tokens": 128}
        yield Race(
            "`generate`",
            {"`model.generate`": lambda given=given: texts(model.generate(**given))},
            {f"t5-small, {case}, two cores": lambda given=given: texts(generate(model, **given))},
            rounds=1 if count == 1 else 0,
            cores=2,
        )


def ray_races(inputs: Inputs) -> Iterator[Race]:
    ray.init("local", num_cpus=2, include_dashboard=False, logging_level=logging.ERROR)
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    dataset = ray.data.from_items([{"text": each} for each in inputs.lines("everyday, more", 4096)])
    pool = ray.data.ActorPoolStrategy(size=1)
    theirs = functools.partial(dataset.map_batches, _TorchActor, batch_size=1024, compute=pool)
    ours = functools.partial(translate_dataset, dataset, workers=1, **AS_WRITTEN)
    yield Race(
        "`translate_dataset`",
        {"PyTorch in a Ray actor": lambda: _translations(theirs())},
        {"4,096 lines, one worker": lambda: _translations(ours())},
        rounds=1,
        cores=2,
    )
    ray.shutdown()


class _TorchActor:
    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {"translation": script.translate(list(batch["text"]))}


def _translations(dataset: Any) -> list[tuple[str, str]]:
    return sorted((row["text"], row["translation"]) for row in dataset.take_all())
