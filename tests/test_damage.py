"""Seeded damage to model folders and to the bindings' arguments: an error, or a result."""

import contextlib
import json
import random

import numpy as np
import pytest

from pys2s import Pys2sError, Translator, _native
from pys2s.decoding.search_input import BatchShape, Constraints, Rules, make_batch
from pys2s.training.vocabulary import learn_tokenizer
from tests import models

REFUSALS = (ValueError, TypeError, OverflowError, IndexError, RuntimeError)
ODD = [None, -1, 0, 1, 7, 2**31, 10**30, 0.5, float("nan"), True, "", "gru", [], [-1], [99], {}]


@pytest.fixture(scope="module", params=["sentencepiece", "whitespace"])
def files(request, tmp_path_factory):
    tokenizer = learn_tokenizer(["a b c", "c ab"], request.param, 300)
    module, folder = models.preset("luong", len(tokenizer.tokens)), tmp_path_factory.mktemp("model")
    module.source_tokenizer = module.target_tokenizer = tokenizer
    module.save(folder)
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def damage_bytes(data, rng):
    # Headers are at the start, so damage falls there most often.
    place = int(len(data) * rng.random() ** 4)
    return (
        data[:place] + rng.randbytes(rng.choice((0, 1, 1, 4))) + data[place + rng.choice((1, 4)) :]
    )


def damage_entry(data, rng):
    document = json.loads(data)
    part = rng.choice([document, *(each for each in document.values() if isinstance(each, dict))])
    name = rng.choice(list(part))
    part[name] = rng.choice(ODD)
    if rng.random() < 0.1:
        del part[name]
    return json.dumps(document).encode()


def test_a_damaged_folder_is_refused_or_works(files, tmp_path):
    refused = 0
    for seed in range(600):
        rng = random.Random(seed)
        name, damage = (
            ("config.json", damage_entry) if seed % 2 else (rng.choice(list(files)), damage_bytes)
        )
        for each, data in (files | {name: damage(files[name], rng)}).items():
            (tmp_path / each).write_bytes(data)
        try:
            results = Translator(tmp_path, threads=1).translate(["a b. C c", "é"], beam_size=2)
            assert all(isinstance(h.text, str) for r in results for h in r.hypotheses), seed
        except Pys2sError:
            refused += 1
    assert 300 < refused < 600


def odd_array(good, rng):
    shape = [max(0, size + rng.choice((-2, -1, 0, 1))) for size in good.shape]
    changed = [
        np.ones(shape, good.dtype),
        np.ones_like(good, rng.choice("dlbe")),
        good.T,
        good[None],
    ]
    return rng.choice([*changed, good[::-1], good[..., ::2], (good, good), *ODD])


def test_ops_with_a_damaged_argument_are_refused_or_run():
    def ones(*shape):
        return np.ones(shape, np.float32)

    count, refused = np.array([3], np.int32), 0
    weights = _native.PackedWeights("baseline", ones(5, 4), "float32")
    calls = [
        (_native.add, count, ones(3, 5), [ones(3, 5)]),
        (_native.small_matmul, count, ones(3, 5), ones(3, 4), ones(5, 4), 1),
        (_native.packed_matmul, count, ones(3, 5), ones(3, 4), weights),
        (_native.normalize, count, ones(3, 6), ones(6), 2),
        (_native.cell, count, "lstm", ones(3, 2), ones(3, 2), [ones(3, 8)], [ones(8)], ones(3, 2)),
        (_native.blend, count, "mean", ones(3, 5), ones(3, 5), ones(3, 5), None, 0.5),
        (_native.top_k, ones(4, 9), None, None, 9, True, ones(4), 2, 2, 3, np.ones(24, np.int32)),
        (
            *(_native.attend_grid, (2, 2, 3), "additive", ones(4, 5), ones(6, 5), [ones(4, 7)]),
            *(ones(6, 7), ones(7), ones(6), ones(12)),
        ),
    ]
    for seed in range(3000):
        rng = random.Random(seed)
        make, *arguments = rng.choice(calls)
        place = rng.randrange(len(arguments))
        good = arguments[place]
        if isinstance(good, list):
            arguments[place] = [odd_array(good[0], rng)] * rng.choice((1, 1, 5))
        elif good is count:
            arguments[place] = np.array([rng.choice((-1, 0, 4, 2**30))], np.int32)
        else:
            arguments[place] = odd_array(good, rng) if hasattr(good, "shape") else rng.choice(ODD)
        try:
            _native.Runner("baseline").run([make(*arguments)])
        except REFUSALS:
            refused += 1
    assert 2000 < refused < 3000


def test_a_batch_with_damaged_contents_is_refused_or_loads():
    rules, refused = Rules((0,), (1,), 2, 2, 2, edits=True, phrases=True), 0
    batch, _ = make_batch(
        rules,
        BatchShape(2, 6, 4, 12, 0, 8, 12),
        lambda count, shared: np.zeros(count, np.int32),
        first_token=1,
        source_vocabulary=9,
        target_vocabulary=9,
        distinct_parents=True,
    )

    def damaged(value, rng):
        if not isinstance(value, list | tuple) or not value or rng.random() < 0.2:
            return rng.choice([*ODD, [value] * 9])
        items, place = list(value), rng.randrange(len(value))
        items[place] = damaged(items[place], rng)
        return type(value)._make(items) if isinstance(value, Constraints) else type(value)(items)

    constraint = Constraints((3,), 0, [(4, 5)])
    for seed in range(3000):
        arguments = [[(2, 3), (4,)], [5, 6], [constraint, constraint], [(7, 8)]]
        refused += 1
        with contextlib.suppress(*REFUSALS):
            batch.load(*damaged(arguments, random.Random(seed)))
            refused -= 1
            _native.Runner("baseline").run([_native.start(batch)])
    assert 2000 < refused < 3000
