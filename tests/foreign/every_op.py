"""Runs a search through every CPU op and prints its results.

It needs only the extension, whose path is the argument: numpy's BLAS may itself need AVX.
"""

import array
import importlib.util
import math
import random
import sys

spec = importlib.util.spec_from_file_location("_native", sys.argv[1])
native = importlib.util.module_from_spec(spec)
spec.loader.exec_module(native)
ISA, SIZE, VOCABULARY, BEAM, TOKENS = "baseline", 18, 50, 3, 4
rng, words = random.Random(0), {}


def floats(*shape):
    values = array.array("f", (rng.uniform(-1, 1) for _ in range(math.prod(shape))))
    return memoryview(values).cast("B").cast("f", shape)


def allocate(name, count, shared):
    return words.setdefault(name, memoryview(array.array("i", [0] * count)))


print(native.instruction_sets())
for kind, gates, packing in [("gru", 3, "float32"), ("gru", 3, "int16"), ("lstm", 4, "int8")]:
    words.clear()
    rules = native.Rules(BEAM, BEAM, BEAM, 0, [1], [], VOCABULARY, VOCABULARY, True)
    batch = native.Batch(native.Capacity(1, TOKENS, TOKENS, 5, 0, 5, 0), rules, allocate)
    batch.load([[5, 6, 7, 8]], [5])
    memory, inputs, table = (
        floats(TOKENS, SIZE),
        floats(TOKENS, gates * SIZE),
        floats(VOCABULARY, gates * SIZE),
    )
    h, c, features = (floats(BEAM, SIZE) for _ in range(3))
    hidden, bias, exact = floats(BEAM, gates * SIZE), floats(gates * SIZE), floats(VOCABULARY, SIZE)
    weights = native.PackedWeights(ISA, floats(gates * SIZE, SIZE), packing)
    output = native.PackedWeights(ISA, exact, packing, floats(VOCABULARY))
    prologue = [
        native.start(batch),
        native.add(words["header"][1:2], inputs, [(table, words["source_ids"])], "tanh"),
        native.encoder_layer(
            native.recurrence(batch, kind, 1, memory, h, c, inputs, bias, hidden, bias), [weights]
        ),
    ]
    steps = [
        [
            native.packed_matmul(words[f"counts{parity}"], hidden, h, weights),
            native.cell(
                words[f"counts{parity}"],
                kind,
                h,
                c,
                [(table, words[f"token{parity}"])],
                [hidden],
                c,
            ),
            native.attend(batch, parity, score, features, memory, [h], memory, floats(SIZE)),
            native.output(
                batch,
                parity,
                [(features, output, exact, kind, -1.0) for kind in ("first", "mean")[: 1 + parity]],
            ),
        ]
        for parity, score in enumerate(("additive", "dot"))
    ]
    program = native.Program(ISA, batch, prologue, *steps, 1)
    program.restart(False)
    while not program.run(native.ThreadPool(1)):
        pass
    print([(ids, round(score, 4)) for ids, _, score, *_ in batch.results()[0]])
