"""A compiled step gives the results of the step itself, or is refused with the cause."""

import copy
import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pys2s
from pys2s import CompileError, InputError
from pys2s.devices.selection import open_backend
from pys2s.step_functions.state import map_tensors
from pys2s.tracing.warm_up import WarmUp
from tests.decoders import DECODERS

SEARCH = {"bos_id": 1, "eos_id": 2, "max_decoding_length": 8, "beam_size": 3, "num_hypotheses": 2}


def search(step, arguments, **options):
    # A step may write to its state.
    return pys2s.beam_search(step, **SEARCH | copy.deepcopy(arguments) | options)


def assert_same(found, expected, tolerance=1e-4):
    assert [[h.ids for h in each] for each in found] == [[h.ids for h in each] for each in expected]
    assert any(expected)
    for ours, theirs in zip(sum(found, []), sum(expected, []), strict=True):
        assert ours.token_log_probs == pytest.approx(theirs.token_log_probs, abs=tolerance)
        assert ours.score == pytest.approx(theirs.score, abs=tolerance)
        assert ours.alignment == theirs.alignment
        if theirs.attention is not None:
            np.testing.assert_allclose(ours.attention, theirs.attention, atol=tolerance)


def assert_compiles(step, arguments, compiled=None, **options):
    compiled = compiled or pys2s.compile(step, "float32", threads=1)
    assert_same(search(compiled, arguments, **options), search(step, arguments, **options))
    return compiled


@pytest.mark.parametrize("name", DECODERS)
def test_decoders_at_several_batch_sizes_and_lengths(name, cpu):
    decoder, compiled = DECODERS[name](24, 37), None
    for batch, length, beam in ((3, 7, 3), (1, 7, 5), (4, 24, 2), (2, 1, 3)):
        compiled = assert_compiles(
            decoder, decoder.arguments(batch, length), compiled, beam_size=beam
        )


@pytest.mark.parametrize("name", DECODERS)
def test_decoders_in_the_default_type_on_two_threads(name):
    decoder = DECODERS[name](64, 600)
    arguments = decoder.arguments(3, 9)
    found = search(pys2s.compile(decoder, threads=2), arguments, num_hypotheses=1)
    assert_same(found, search(decoder, arguments, num_hypotheses=1), tolerance=0.01)


def test_wide_rows_that_go_through_several_ops_at_a_time():
    embedding = nn.Embedding(9000, 1)

    # The first state is gathered by parent, and then written over in the same run of ops.
    def step(tokens, state):
        mixed = (state[0] * embedding(tokens) + state[1].flip(1)).sin()
        return (mixed + state[0]).softmax(1).log(), (state[1] + mixed, state[0] - mixed)

    assert_compiles(step, {"state": tuple(torch.randn(2, 3, 9000))})


@pytest.fixture
def decoder():
    return DECODERS["Bahdanau"](16, 20)


OPTIONS = [
    {"return_attention": True, "return_alignment": True},
    {"coverage_penalty": 0.4, "length_penalty": 0.5},
    {"repetition_penalty": 1.5, "no_repeat_ngram_size": 1, "min_decoding_length": 4},
    {
        "required_phrases": [[5, 6]],
        "target_prefix": [[7], None, [8, 9]],
        "suppress_sequences": [[4]],
    },
    {"glossary": {(3,): [11]}, "replace_unknowns": True, "unk_id": 11, "source_ids": [[3] * 5] * 3},
    {"beam_size": 1, "sampling_topk": 5, "num_hypotheses": 4, "seed": 1, "return_attention": True},
    {"max_decoding_length": [2, 9, 5], "eos_id": [2, 3], "pad_id": 0, "stopping": "never"},
    {"eos_id": None, "drop_finished": False},
    {
        "bos_id": None,
        "prompt": [[4, 5, 6], [7], [8, 9]],
        "no_repeat_ngram_size": 1,
        "return_attention": True,
    },
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
@pytest.mark.parametrize("name", ["Bahdanau", "PointerGenerator"])
def test_options(name, options):
    decoder = DECODERS[name](16, 20)
    assert_compiles(decoder, decoder.arguments(3, 5), **options)


def test_a_prompt_may_begin_with_an_id_that_the_step_cannot_produce(decoder):
    decoder.embedding = nn.Embedding(21, 16)
    arguments = decoder.arguments(2, 5) | {"bos_id": None}
    compiled = assert_compiles(decoder, arguments, prompt=[[20, 4], [20]])
    with pytest.raises(CompileError, match="prompt="):
        search(compiled, arguments, prompt=[[20], [4]])


@pytest.mark.parametrize("changes_logits", [False, True])
def test_an_ensemble_and_a_language_model(changes_logits):
    first, second, lm = (DECODERS["NormalizedLstm"](16, 20) for _ in range(3))

    def both(tokens, states):
        logits, states = zip(first(tokens, states[0]), second(tokens, states[1]), strict=True)
        return [logits[0], logits[1].tanh() if changes_logits else logits[1]], states

    states = [each.arguments(3, 1)["state"] for each in (first, second, lm)]
    compiled = assert_compiles(both, {"state": states[:2]})
    assert_compiles(
        both, {"state": states[:2]}, compiled, lm=(pys2s.compile(lm), states[2]), lm_weight=0.5
    )


def test_the_graph_moves_work_out_of_the_step(decoder):
    compiled = pys2s.compile(decoder)
    with pytest.raises(InputError, match="first search"):
        compiled.explain()
    search(compiled, decoder.arguments(2, 5))
    once_a_batch, every_step = compiled.explain().split("every step:")
    assert "linear(5 parts of given_state.memory" in once_a_batch and "parts" not in every_step
    assert "table(" in every_step and "sum over 16 of (tanh(" in every_step


def test_the_step_runs_once_in_a_search_whatever_its_size(decoder):
    calls = []
    decoder.register_forward_hook(lambda *_: calls.append(1))
    compiled = pys2s.compile(decoder)
    search(compiled, decoder.arguments(2, 5))
    calls.clear()
    search(compiled, decoder.arguments(7, 5), beam_size=4)
    assert len(calls) == 1


@pytest.mark.parametrize("change", ["fused optimiser", "data", "new data", "new layer", "swap"])
def test_new_weights_are_used(decoder, change):
    arguments = decoder.arguments(2, 5)
    compiled, before = assert_compiles(decoder, arguments), search(decoder, arguments)
    weight = decoder.cell.weight_hh
    if change == "fused optimiser":
        weight.grad = torch.randn_like(weight)
        torch.optim.Adam([weight], lr=0.5, fused=True).step()
    elif change == "data":
        weight.data[3, 3] += 5
    elif change == "new data":
        weight.data = torch.randn_like(weight)
    elif change == "swap":
        weight.data[[0, 40]] = weight.data[[40, 0]]
    else:
        decoder.query = nn.Linear(16, 16)
    assert_compiles(decoder, arguments, compiled)
    assert search(decoder, arguments) != before


class Plain(nn.Module):
    """A small language model that applies `change` to its logits or its state."""

    def __init__(self, change):
        super().__init__()
        self.embedding, self.cell, self.output = (
            nn.Embedding(20, 8),
            nn.GRUCell(8, 24),
            nn.Linear(24, 20),
        )
        self.change = change
        self.arguments = {"state": torch.randn(3, 24)}

    def forward(self, tokens, h):
        h = self.cell(self.embedding(tokens), h)
        return self.output(4 * self.change(h)), h


def test_python_values_that_change_between_searches_are_followed():
    settings = {"scale": 1.0, "dropped": [0], "array": np.ones(24, np.float32), "late": 9.0}

    def change(h):
        h = h.clamp(max=settings["late"]) * settings["scale"] * torch.from_numpy(settings["array"])
        h[:, settings["dropped"]] = 0
        return h

    model = Plain(change)
    compiled = assert_compiles(model, model.arguments)
    for edit in (
        lambda: settings.update(scale=2.0),
        lambda: settings["dropped"].append(5),
        lambda: settings["array"].put(7, -3),
        lambda: settings.update(late=0.3),
    ):
        edit()
        assert_compiles(model, model.arguments, compiled)


def test_dropout_that_is_turned_on_later_is_refused():
    model = Plain(nn.Dropout(0.5)).eval()
    compiled = assert_compiles(model, model.arguments)
    with pytest.raises(CompileError, match=r"random numbers.*eval\(\)"):
        search(compiled, model.train().arguments)


class KeepsInAttribute:
    last = 0.0

    def __call__(self, h):
        self.last = h + 0.1 * torch.as_tensor(self.last).mean()
        return self.last


class CachesItsFirstInput:
    first = None

    def __call__(self, h):
        if self.first is None:
            self.first = h.tanh()
        return h + self.first


class CountsCalls:
    calls = 0

    def __call__(self, h):
        self.calls += 1
        return h if self.calls < 8 else -h


BUFFER = torch.zeros(24)
CELLS = (nn.GRUCell, nn.LSTMCell)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda h: h.sort().values,
            r"no kernel for sort \(.*test_compile.py, line \d+: \(?lambda h: h.sort",
        ),
        (lambda h: h if h[0, 0] > 0 else -h, "depends on its inputs"),
        (lambda h: h * h.tolist()[0][0], "with tolist"),
        (lambda h: h + torch.randn(24), "random numbers"),
        (lambda h: h - h.mean(0), "among rows"),
        (lambda h: h / h.max(), "among rows"),
        (lambda h: h + h.flip(0), "other results"),
        (lambda h: h * len(h), "other results"),
        (lambda h: h * random.random(), "called again"),
        (lambda h: h + BUFFER.add_(1), "outlives it"),
        (lambda h: h + h[h > 0].sum(), "by a mask"),
        (lambda h: h.squeeze().transpose(0, 1).T, "fails on a single hypothesis"),
        (lambda h: torch.where((h > 5).any(), -h, h), "any.. or an all.. of rows"),
        (lambda h: torch.view_as_complex(h.view(-1, 12, 2)).mul(1j).imag.repeat(1, 2), "complex"),
        (KeepsInAttribute(), "first call"),
        (CachesItsFirstInput(), "first call.*self.first = "),
        (CountsCalls(), "called again"),
    ],
)
def test_what_would_be_wrong_is_refused(change, cause):
    model = Plain(change)
    with pytest.raises(CompileError, match=cause):
        search(pys2s.compile(model), model.arguments)


@pytest.mark.parametrize(
    ("change", "weak", "strong", "cause"),
    [
        (lambda h: h, {"state": torch.ones(1, 24)}, {}, "other results"),
        (CountsCalls(), {"max_decoding_length": 1}, {"max_decoding_length": 900}, "called again"),
    ],
)
def test_checks_are_repeated_on_a_search_that_can_show_more(change, weak, strong, cause):
    model = Plain(change)

    def step(tokens, h, other):
        return model(tokens, h + other.roll(1, 0))

    if isinstance(change, CountsCalls):
        step, change.calls = lambda tokens, h, _: model(tokens, h), -500
    compiled = pys2s.compile(step)
    first = model.arguments | weak
    assert search(compiled, first, constants=first["state"])
    with pytest.raises(CompileError, match=cause):
        search(compiled, model.arguments | strong, constants=model.arguments["state"])


def test_a_start_that_stops_being_zeros_is_refused():
    model, start = Plain(lambda h: h), nn.Parameter(torch.zeros(24))

    def step(tokens, h):
        return model(tokens, start.expand(len(tokens), -1) if h is None else h)

    compiled = assert_compiles(step, {"batch_size": 2})
    start.data.fill_(1)
    with pytest.raises(CompileError, match="None that does not mean zeros"):
        search(compiled, {"batch_size": 2})


def test_parameters_that_share_a_storage_are_each_followed():
    model = Plain(nn.Linear(24, 24))
    parameters = list(model.parameters())
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(parameters).detach(), parameters)
    compiled = assert_compiles(model, model.arguments)
    for data in (model.change.weight.data.T, torch.randn(24, 24) / 5):
        model.change.weight.data = data
        assert_compiles(model, model.arguments, compiled)


def test_an_empty_source_and_a_weight_that_is_set_at_each_call():
    model = Plain(lambda h: h)

    def step(tokens, h, memory):
        model.cell.weight_hh = F.dropout(model.cell.weight_hh, 0.5, training=False)
        return model(tokens, h + ((memory @ h[:, :, None]).softmax(1) * memory).sum(1))

    assert_compiles(step, model.arguments | {"constants": torch.zeros(3, 0, 24)})


@pytest.mark.parametrize("seed", range(60))
def test_random_steps_that_reuse_weights_and_states(seed):
    rng, width = random.Random(seed), 16
    embedding, output = nn.Embedding(20, width), nn.Linear(width, 20)
    linears = [nn.Linear(width, width, bias) for bias in (True, False)]
    wide, gru, lstm = nn.Linear(2 * width, width), *(c(width, width) for c in CELLS)
    functions = [
        *[lambda a, b, memory: linears[0](a), lambda a, b, memory: linears[1](a)] * 3,
        lambda a, b, memory: wide(torch.cat([a, b], 1)),
        lambda a, b, memory: (a + b) / 2,
        lambda a, b, memory: a.tanh() * b.sigmoid(),
        lambda a, b, memory: gru(a, b),
        lambda a, b, memory: lstm(a, (b, a))[1],
        lambda a, b, memory: torch.cat([a[:, 5:], b[:, :5]], 1),
        lambda a, b, memory: ((linears[0](memory) @ a[:, :, None]).softmax(1) * memory).sum(1),
    ]
    plan = [(rng.choice(functions), *rng.choices(range(5 + i), k=2)) for i in range(8)]
    following = rng.choices(range(5 + len(plan)), k=2) + [rng.choice([0, 1, 2, 12])]
    following[1] = rng.choice(following[:2])

    def step(tokens, state, memory):
        values = [*state, embedding(tokens), memory[:, 0]]
        for function, a, b in plan:
            values.append(function(values[a], values[b], memory))
        return output(sum(values[3:]) / 3), tuple(values[i] for i in following)

    arguments = {"state": tuple(torch.randn(3, 2, width)), "constants": torch.randn(2, 4, width)}
    assert_compiles(step, arguments)


def test_a_branch_on_any_row_is_guarded():
    model = Plain(lambda h: h.clamp(max=1) if (h > 5).any() else h)
    compiled = assert_compiles(model, model.arguments)
    with pytest.raises(CompileError, match="went the other way.*h.clamp"):
        search(compiled, {"state": 100 * model.arguments["state"]})


def test_arguments_that_cannot_be_compiled_are_named():
    model = Plain(lambda h: h)
    h = model.arguments["state"]

    def growing(tokens, past):
        logits, h = model(tokens, past[:, -1])
        return logits, torch.cat([past, h[:, None]], 1)

    def counting(tokens, state):
        logits, h = model(tokens, state[0])
        return logits, (h, state[1] + 1)

    def not_zeros(tokens, h):
        return model(tokens, torch.ones(len(tokens), 24) if h is None else h)

    for step, arguments, cause in [
        (model, {"state": h, "reorder": lambda h, rows: h[rows], "batch_size": 3}, "reorder="),
        (growing, {"state": h[:, None]}, "changes the shape of state"),
        (counting, {"state": (h, 0)}, "changes state.1"),
        (not_zeros, {"batch_size": 3}, "None that does not mean zeros"),
    ]:
        with pytest.raises(CompileError, match=cause):
            search(pys2s.compile(step), arguments)
        assert search(step, arguments)


def test_nan_raises(decoder):
    compiled, arguments = pys2s.compile(decoder), decoder.arguments(2, 5)
    search(compiled, arguments)
    arguments["state"]["memory"][1, 0, 0] = math.nan
    with pytest.raises(InputError, match="NaN"):
        search(compiled, arguments)


def test_threads_share_a_step_and_a_copy_of_it_works(decoder):
    compiled = pickle.loads(pickle.dumps(pys2s.compile(decoder, "float32")))
    cases = [decoder.arguments(1 + i % 3, 3 + i % 4) for i in range(12)]
    with ThreadPoolExecutor(3) as pool:
        for found, arguments in zip(
            pool.map(lambda each: search(compiled, each), cases), cases, strict=True
        ):
            assert_same(found, search(decoder, arguments))


def put(h):
    h = h.clone()
    h[torch.arange(len(h)), h.argmax(1)] = 0.5
    h[:, 3:9:2] *= 2
    h.view(-1, 4, 6)[:, 1].add_(1)
    return h


ORDER = torch.randperm(24, generator=torch.Generator().manual_seed(0))
FUNCTIONS = [
    *(
        F.gelu,
        F.silu,
        F.mish,
        F.elu,
        F.selu,
        F.softplus,
        F.leaky_relu,
        F.logsigmoid,
        F.hardtanh,
        F.softsign,
    ),
    *(F.normalize, torch.sin, torch.cos, torch.expm1, torch.square, torch.sign, put),
    lambda h: F.gelu(h, approximate="tanh") ** 3 + h.abs().pow(1.7) + (h + 2).rsqrt() + 2**h,
    lambda h: (h * 3).erf() + (h * 8).floor().div(2).round() / 4 + h.addcdiv(h, h + 3),
    lambda h: h.sigmoid().cumprod(1) + h.view(-1, 8, 3).prod(2).repeat(1, 3) + F.group_norm(h, 3),
    lambda h: F.max_pool1d(h[:, None], 3, 2, 1)[:, 0].repeat(1, 2) + h.log().nan_to_num(0.5) / 9,
    lambda h: h * (torch.isin(h.argmax(1), torch.arange(9, device=h.device)) & True)[:, None],
    lambda h: F.softplus(h - 30).log() / 30 + (h * 1e-9).log1p() * 1e9 + (h * 1e-9).expm1() * 1e9,
    lambda h: h + (3 ** (h > 0).sum(1, True).remainder(9) % 7) / 7,
    lambda h: h.cumsum(1) / 5 + h.logsumexp(1, keepdim=True) - h.var(1, keepdim=True),
    lambda h: (
        h.view(-1, 12, 2).max(2)[0].repeat(1, 2) + torch.min(h, 1 - h) + h.min(1, True).values
    ),
    lambda h: h[:, ORDER.to(h.device)] + h.roll(5, 1) + F.pad(h[:, 2:], (1, 1), value=0.5),
    lambda h: h.gather(1, (h * 50).long().abs() % 24) + h[:, 0, None].lerp(h, 0.3),
    lambda h: h.view(-1, 2, 3, 2, 2).permute(0, 4, 2, 1, 3).flatten(1) * h,
    lambda h: (
        (h.view(-1, 2, 1, 3, 1, 2, 2) * h.view(-1, 1, 2, 1, 2, 6, 1)[..., :2, :])
        .sum((2, 4))
        .flatten(1)
    ),
    lambda h: (h.view(-1, 4, 6) @ h.view(-1, 6, 4) @ h.view(-1, 4, 6)).flatten(1) / 4,
    lambda h: torch.where((h > 0) & ~(h > 0.3) | (h < -0.5), h, -h).logaddexp(h),
    lambda h: F.glu(torch.cat([h, h.flip(1)], 1)) + F.rms_norm(h, [24]) / 4,
    lambda h: F.conv1d(h.view(-1, 2, 12), h.new_ones(4, 1, 3), None, 2, 2, 2, groups=2).flatten(1),
    lambda h: (
        h
        + torch.zeros_like(h).scatter_(1, h.argmin(1, keepdim=True), 1)
        + torch.FloatTensor(len(h), 24).zero_().to(h.device)
    ),
]


class Recurrent(nn.Module):
    """Reads each half of a row as a sequence of two vectors, or a cell reads each as one."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, h):
        if isinstance(self.layer, nn.RNNBase):
            self.layer.flatten_parameters()
            return self.layer(h.view(-1, 2, 6))[0].reshape(h.shape)
        result = self.layer(h.view(-1, 6))
        return (result[0] if isinstance(result, tuple) else result).view(h.shape)


LAYERS = [
    Recurrent(nn.RNN(6, 6, 2, batch_first=True)),
    Recurrent(nn.RNN(6, 6, nonlinearity="relu", bias=False, batch_first=True)),
    Recurrent(nn.GRU(6, 6, batch_first=True)),
    Recurrent(nn.LSTMCell(6, 6)),
]


@pytest.mark.parametrize("function", FUNCTIONS + LAYERS)
def test_pytorchs_ops(function):
    model = Plain(function)
    assert_compiles(model, model.arguments)


def test_a_weight_that_an_op_hands_back_is_not_taken_for_kept_state():
    library = torch.library.Library("like_cudnn", "DEF")
    library.define("rnn(Tensor x, Tensor weight) -> (Tensor, Tensor)")
    library.impl("rnn", lambda x, weight: (x * weight, weight.view(-1)), "CPU")
    x, weight, warm_up = torch.ones(3), torch.ones(3), WarmUp()
    warm_up.note_inputs([x])
    with warm_up:
        output, _ = torch.ops.like_cudnn.rnn(x, weight)
    assert warm_up.origin(output) and not warm_up.origin(weight)


def assert_compiles_on_cuda(cuda, monkeypatch, decoder, arguments, **options):
    # The emulator's tensors are on the CPU.
    monkeypatch.setattr(
        "pys2s.tracing.compiled.open_backend", lambda _, *rest: open_backend("cuda", *rest)
    )
    options = {"max_decoding_length": 5} | options
    expected = search(decoder, arguments, **options)
    for key in arguments.keys() & {"state", "constants"}:
        arguments[key] = map_tensors(lambda x, _: x.to(cuda.tensors), arguments[key], 0)
    compiled = pys2s.compile(decoder.to(cuda.tensors), "float32")
    assert_same(search(compiled, arguments, device=cuda.tensors, **options), expected)


@pytest.mark.parametrize("name", DECODERS)
def test_decoders_on_cuda(cuda, monkeypatch, name):
    decoder = DECODERS[name](8, 13)
    assert_compiles_on_cuda(cuda, monkeypatch, decoder, decoder.arguments(2, 4))


@pytest.mark.parametrize("function", [put, *LAYERS])
def test_ops_that_pytorch_runs_in_another_way_on_cuda(cuda, monkeypatch, function):
    model = Plain(function)
    assert_compiles_on_cuda(cuda, monkeypatch, model, model.arguments)


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
def test_options_on_cuda(cuda, monkeypatch, options):
    decoder = DECODERS["PointerGenerator"](8, 13)
    assert_compiles_on_cuda(cuda, monkeypatch, decoder, decoder.arguments(3, 5), **options)
