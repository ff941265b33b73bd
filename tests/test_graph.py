"""The passes, one by one and on the presets. Answers alone would not show that one had stopped."""

import collections
import random

import numpy as np
import pytest

from pys2s import Translator
from pys2s.engine.batching import MemoryBudget
from pys2s.engine.buffers import BufferLayout
from pys2s.engine.plan import describe
from pys2s.engine.workspace import Workspace
from pys2s.graph import fusion, ops, placement
from pys2s.graph.graph import Graph
from pys2s.graph.ops import Rows
from pys2s.graph.passes import optimize
from pys2s.graph.printing import Printer
from pys2s.graph.weights import Weight
from pys2s.model.ensemble import Ensemble
from pys2s.nn import DecoderConfig, ModelConfig
from tests import models

SIZE = 64


def matrix(name, inputs=SIZE, outputs=SIZE):
    return Weight(name, np.zeros((outputs, inputs), np.float32))


def bias(name="b"):
    return ops.Constant(Weight(name, np.zeros(SIZE, np.float32)))


def token():
    return ops.Lookup(ops.Embedding(matrix("E", outputs=10)), Rows.HYPOTHESIS)


def hidden(name="h"):
    """A value that is computed at each step."""
    value = ops.Activation("relu", token())
    value.name = name
    return value


def attention():
    memory = ops.Input("memory", SIZE, Rows.SOURCE)
    return ops.Attention("dot", hidden(), memory, memory)


def graph_of(features):
    return Graph([ops.Output(features, matrix("O", features.width), bias("o").weight)])


def printed(graph, section="every_step"):
    """What each op computes, less the output layer and `hidden`."""
    printer, section = Printer(graph), getattr(graph.schedule(), section)
    lines = [printer.line(op) for op in section if op.name != "h" and type(op) is not ops.Output]
    return [line.partition(" = ")[2] or line for line in lines]


def recurrence(start, step):
    state = ops.State(start)
    following = ops.Activation("tanh", step(state))
    state.update(following)
    return following


def test_a_linear_of_a_concat_is_split():
    graph = graph_of(ops.Linear(ops.Concat([hidden(), token()]), matrix("W", 2 * SIZE)))
    placement.split_linear_of_concat(graph)
    assert printed(graph) == [
        "linear(h, W[:, 0:64])",
        "linear(E[token], W[:, 64:128])",
        "linear + linear_2",
    ]


def test_a_states_product_is_computed_by_its_parent():
    start = ops.Input("state", SIZE, Rows.SENTENCE)
    graph = graph_of(recurrence(start, lambda state: ops.Linear(state, matrix("W"))))
    placement.compute_state_products_once(graph)
    assert printed(graph, "once_a_batch") == ["linear(given_state, W)", "linear_2 starts as linear"]
    assert printed(graph) == ["tanh(linear_2[parent])", "linear(tanh, W)"]


def test_constants_are_folded():
    nothing = ops.Norm(ops.Linear(ops.Zeros(SIZE), matrix("W")), bias().weight)
    graph = graph_of(ops.Add([ops.Add([hidden(), nothing]), bias()]))
    placement.fold_constants(graph)
    assert printed(graph) == ["h + 0 + b"]


@pytest.mark.parametrize(
    ("largest", "expected"),
    [
        (10 * SIZE, ["table(linear(E, W) + b)[token] + h"]),
        (10 * SIZE - 1, ["linear(E[token], W)", "linear + h + b"]),
    ],
)
def test_a_token_table_is_made_if_it_fits(largest, expected):
    graph = graph_of(ops.Add([ops.Linear(token(), matrix("W")), hidden(), bias()]))
    placement.make_token_tables(graph, largest)
    assert printed(graph) == expected


def test_a_linear_is_pushed_through_attention():
    graph = graph_of(ops.Linear(attention(), matrix("W")))
    placement.push_linear_through_attention(graph)
    assert printed(graph, "once_a_batch") == ["linear(given_memory, W)"]
    assert printed(graph) == ["dot_attention(h, given_memory, linear)"]


def test_a_linear_that_would_widen_attention_too_much_stays():
    narrow = ops.Input("memory", 8, Rows.SOURCE)
    keys = ops.Input("state", SIZE, Rows.SOURCE)
    graph = graph_of(ops.Linear(ops.Attention("dot", hidden(), keys, narrow), matrix("W", 8)))
    placement.push_linear_through_attention(graph)
    assert printed(graph, "once_a_batch") == []


def test_only_what_the_next_step_alone_reads_waits_for_pruning():
    h = recurrence(ops.Zeros(SIZE), lambda state: ops.Linear(state, matrix("later")))
    graph = graph_of(ops.Linear(h, matrix("now")))
    placement.compute_state_products_once(graph)
    placement.delay_until_pruning(graph)
    assert printed(graph, "after_pruning") == ["linear(tanh, later)"]


def test_the_linears_of_one_input_are_merged():
    h = hidden()
    graph = graph_of(ops.Add([ops.Linear(h, matrix("A")), ops.Linear(h, matrix("B"))]))
    fusion.merge_linears(graph)
    assert printed(graph) == ["linear(h, A | B)", "linear[:, 0:64] + linear[:, 64:128]"]


def test_a_sum_is_fused_unless_its_consumer_cannot_add():
    total = ops.Add([ops.Activation("tanh", ops.Add([hidden(), bias()])), bias("c")])
    graph = graph_of(ops.Linear(total, matrix("W")))
    fusion.fuse_sums(graph)
    assert printed(graph) == ["tanh(h + b)", "tanh + c", "linear(add, W)"]


def test_a_readout_is_fused_into_attention():
    graph = graph_of(ops.Activation("tanh", ops.Add([attention(), bias()])))
    fusion.fuse_sums(graph)
    fusion.fuse_into_attention(graph)
    assert printed(graph) == ["tanh(dot_attention(h, given_memory, given_memory) + b)"]


@pytest.mark.parametrize(
    ("selects_rows", "expected"),
    [(True, ["linear(E[token], W)"]), (False, ["copy(E[token])", "linear(copy, W)"])],
)
def test_rows_are_copied_only_for_a_kernel_that_cannot_gather(selects_rows, expected):
    graph = graph_of(ops.Linear(token(), matrix("W")))
    fusion.insert_copies(graph, selects_rows)
    assert printed(graph) == expected


def test_a_norm_does_not_write_over_what_another_op_reads():
    h = hidden()
    graph = graph_of(ops.Add([ops.Norm(ops.Slice(h, 0, SIZE), bias("g").weight), h]))
    fusion.insert_copies(graph, True)
    assert printed(graph) == ["copy(h[:, 0:64])", "norm(copy, g)", "norm + h"]


def test_a_chain_of_values_needs_two_buffers():
    value = hidden()
    for _ in range(9):
        value = ops.Activation("tanh", value)
    assert len(BufferLayout(graph_of(value).schedule()).slots) == 2


def test_a_state_has_two_buffers_only_if_it_is_read_while_it_is_written():
    direct = graph_of(recurrence(ops.Zeros(SIZE), lambda state: state))
    through_another = graph_of(recurrence(ops.Zeros(SIZE), lambda x: ops.Activation("relu", x)))
    for graph, count in ((direct, 2), (through_another, 1)):
        slots = BufferLayout(graph.schedule()).slots_of[graph.outputs[0].inputs[0]]
        assert len(set(slots)) == count


def optimized(module, selects_rows):
    graph = describe(Ensemble((module.to_model(),)), from_text=module.config.encoder is not None)
    optimize(graph, selects_rows, 1 << 26, is_gpu=not selects_rows)
    return graph


# A step's kernels on the CPU, with those that wait for pruning after the bar; and then on CUDA.
STEPS = {
    "luong": (
        "Cell Linear Attention Output | Linear Linear",
        "Cell Linear Attention Linear Output",
    ),
    "bahdanau": (
        "Attention Cell Linear Activation Output | Linear",
        "Attention Cell Linear Activation Output",
    ),
    "conditional": (
        "Cell Linear Attention Cell Linear Activation Output | Linear",
        "Cell Linear Attention Cell Linear Activation Output",
    ),
    "cho": ("Cell Linear Activation Output | Linear", "Cell Linear Activation Output"),
    "sutskever": ("Cell Linear Cell Output | Linear Linear", "Cell Linear Cell Linear Output"),
    "lm": ("Cell Output | Linear", "Cell Linear Output"),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_presets_step_has_no_more_kernels_than_it_needs(name):
    module = models.preset(name, 100, 128, 128)
    for selects_rows, expected in zip((True, False), STEPS[name], strict=True):
        schedule = optimized(module, selects_rows).schedule()
        kernels = [type(op).__name__ for op in schedule.every_step]
        if schedule.after_pruning:
            kernels.insert(-len(schedule.after_pruning), "|")
        assert " ".join(kernels) == expected


@pytest.mark.parametrize("selects_rows", [True, False])
@pytest.mark.parametrize("seed", range(40))
def test_each_weight_is_in_one_matrix(seed, selects_rows):
    graph = optimized(models.lively(models.random_config(seed)), selects_rows)
    matrices = {op.weight.name for op in graph.values() if isinstance(op, ops.Linear)}
    uses = collections.Counter(name for each in matrices for name in each.split(" | "))
    assert max(uses.values()) == 1


def test_a_tied_embedding_is_held_once(target):
    module = models.preset("luong", 600)
    translator = target.translator(module, "default")
    translator.translate_batch(models.sentences(2))
    prepared = translator.engine.weights[0].prepared
    embedding = prepared["embedding", "decoder.embedding.weight"]
    (output,) = (value for (form, _), value in prepared.items() if "output" in form.split())
    if target.device == "cuda":
        assert output[0].plain.data_ptr() == embedding.data_ptr()
    else:
        assert np.shares_memory(embedding, translator.model.tensor("decoder.output.weight"))
        assert output[1] is None or np.shares_memory(embedding, output[1])


def test_a_model_with_a_thousand_layers():
    module = models.lively(ModelConfig(DecoderConfig(10, 2, 2, layers=1000)))
    (result,) = Translator(module).decode(None, max_decoding_length=2)
    assert result.hypotheses[0].ids


@pytest.mark.parametrize("seed", range(4))
def test_batches_keep_to_the_budget(monkeypatch, seed):
    rng, shapes, run = random.Random(seed), [], Workspace.run
    translator = Translator(models.preset("luong", 30, 32, 32), threads=1)
    monkeypatch.setattr(translator.engine.backend, "batch_bytes", 200_000)
    monkeypatch.setattr(Workspace, "run", lambda *given: shapes.append(given[2]) or run(*given))
    sources = [[5] * rng.choice((2, 10, 60)) for _ in range(60)]
    results = translator.translate_batch(sources, max_decoding_length=4)

    (plan,) = translator.engine.plans.values()
    assert MemoryBudget(plan, translator.engine.backend).bytes == 200_000
    for shape in shapes:
        rows = {
            Rows.SENTENCE: shape.sentences,
            Rows.SOURCE: shape.source_tokens,
            Rows.HYPOTHESIS: 5 * shape.sentences,
        }
        assert sum(4 * slot.width * rows[slot.rows] for slot in plan.buffers.slots) <= 200_000
    assert max(shape.sentences for shape in shapes) > 3 * shapes[0].sentences
    assert results == [translator.translate_batch([s], max_decoding_length=4)[0] for s in sources]
