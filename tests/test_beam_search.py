"""`beam_search` and `sample` over a caller's own step function."""

import dataclasses
import math

import numpy as np
import pytest
import torch

from pys2s import InputError, beam_search, sample
from tests import models, reference
from tests.conftest import ON_GPU


class Language(torch.nn.Module):
    """Its state has the batch on axis 1."""

    def __init__(self, device):
        super().__init__()
        self.embedding, self.output = torch.nn.Embedding(12, 8), torch.nn.Linear(8, 12)
        self.rnn = torch.nn.GRU(8, 8, 3)
        self.output.weight.data *= 6
        self.to(device)
        self.start = torch.randn(3, 5, 8).to(device)

    def forward(self, tokens, state):
        outputs, state = self.rnn(self.embedding(tokens)[None], state)
        return self.output(outputs), state

    def search(self, step=None, state=None, **arguments):
        defaults = {
            "bos_id": 1,
            "eos_id": 2,
            "batch_dim": 1,
            "max_decoding_length": 7,
            "beam_size": 3,
            "num_hypotheses": 3,
        }
        found = beam_search(
            step or self, self.start if state is None else state, **defaults | arguments
        )
        return [[(h.ids, round(h.score, 3)) for h in hypotheses] for hypotheses in found]


def same(left, right):
    return all(
        a[0] == b[0] and abs(a[1] - b[1]) < 2e-3
        for one, other in zip(left, right, strict=True)
        for a, b in zip(one, other, strict=True)
    )


def constant(target, scores, **arguments):
    scores = torch.as_tensor(scores, device=target.tensors)
    arguments = {"bos_id": len(scores), "max_decoding_length": 2, "batch_size": 1} | arguments
    return beam_search(
        lambda tokens, _: (scores.expand(len(tokens), -1), None), device=target.tensors, **arguments
    )[0]


@pytest.mark.parametrize("drop_finished", [True, False])
@pytest.mark.parametrize("name", ["bahdanau", "luong"])
def test_it_is_the_same_search_with_attention(target, name, drop_finished):
    module, sources = models.preset(name), models.sentences(6)
    found = models.stepped(
        [module],
        sources,
        target.tensors,
        beam_size=4,
        num_hypotheses=4,
        return_attention=True,
        drop_finished=drop_finished,
    )
    for hypotheses, source in zip(found, sources, strict=True):
        for hypothesis in hypotheses:
            hypothesis.attention = hypothesis.attention[:, : len(source) + 1]
        reference.assert_same(hypotheses, reference.translate(module, source, 4))


def test_finished_sentences_leave_unless_forbidden(target):
    model, limits, rows = Language(target.tensors), [1, 5, 2, 5, 3], []

    def step(tokens, state):
        rows.append(len(tokens))
        return model(tokens, state)

    found = model.search(step, eos_id=None, max_decoding_length=limits)
    assert rows == [5, 12, 9, 6, 6]
    assert [len(hypotheses[0][0]) for hypotheses in found] == limits
    rows.clear()
    assert same(
        model.search(step, eos_id=None, max_decoding_length=limits, drop_finished=False), found
    )
    assert rows == [15] * 5


def test_nested_and_opaque_state(target):
    @dataclasses.dataclass(frozen=True)
    class Nested:
        parts: dict
        nothing: None = None

    class Opaque:
        def __init__(self, h):
            self.h = h

    model = Language(target.tensors)

    def nested(tokens, state):
        logits, h = model(tokens, torch.cat([state.parts["low"], state.parts["top"][0][None]]))
        return logits, Nested({"low": h[:2], "top": (h[2], None, 7)})

    def opaque(tokens, state):
        logits, state.h = model(tokens, state.h)
        return logits, state

    start = Nested({"low": model.start[:2], "top": (model.start[2], None, 7)})
    dims = {"parts": {"low": 1, "top": 0}, "nothing": None}
    assert same(model.search(nested, start, batch_dim=dims), model.search())
    found = model.search(
        opaque,
        Opaque(model.start),
        reorder=lambda state, rows: Opaque(state.h[:, rows]),
        batch_size=5,
        device=target.tensors,
    )
    assert same(found, model.search())


def test_constants_follow_their_sentences_and_stay_in_place(target):
    model, addresses = Language(target.tensors), []
    numbers = torch.arange(5, device=target.tensors)

    def step(tokens, state, constants):
        addresses.append(constants["number"].data_ptr())
        assert torch.equal(constants["number"], state[1])
        logits, h = model(tokens, state[0])
        return logits, (h, state[1])

    model.search(
        step,
        (model.start, numbers),
        batch_dim=(1, 0),
        constants={"number": numbers},
        max_decoding_length=[2, 7, 3, 7, 5],
    )
    assert len(set(addresses[1:])) == 1 < len(addresses)
    assert numbers.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"min_decoding_length": 3}, {"drop_finished": False}])
def test_prompts_of_different_lengths_are_read_but_not_scored(target, options):
    model, prompts = Language(target.tensors), [[4], [5, 2, 7], [6, 6], [1], [9, 8, 7, 6]]
    found = model.search(bos_id=None, prompt=prompts, **options)
    for s, prompt in enumerate(prompts):
        state = model.start[:, s : s + 1].contiguous()
        for token in prompt[:-1]:
            _, state = model(torch.tensor([token], device=target.tensors), state)
        assert same(
            model.search(state=state, bos_id=None, prompt=[prompt[-1:]], **options),
            found[s : s + 1],
        )
        assert all(options.get("min_decoding_length", 0) < len(ids) <= 7 for ids, _ in found[s])


def test_a_prompt_counts_as_repetition(target):
    (best,) = constant(
        target, [3.0, 2, 1, 0], bos_id=None, prompt=[[0, 1]], no_repeat_ngram_size=1, beam_size=1
    )
    assert best.ids == [2, 3]


def test_several_eos_and_an_empty_result(target):
    found = constant(
        target, [2.0, 1.9, 1.8, 0, -1], eos_id=[0, 1, 2], beam_size=5, num_hypotheses=4
    )
    assert [(h.ids, h.truncated) for h in found] == [
        ([0], False),
        ([1], False),
        ([2], False),
        ([3, 0], False),
    ]
    (best,) = constant(
        target, [2.0, 1.9, 1.8, 0, -1], eos_id=[0, 1, 2], beam_size=1, min_decoding_length=1
    )
    assert best.ids == [3, 0]


def test_scores_may_be_used_as_given(target):
    (best,) = constant(target, [-1.0, 2.5], normalize=False, length_penalty=0)
    assert (best.ids, best.score, best.token_log_probs) == ([1, 1], 5.0, [2.5, 2.5])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("options", [{}, {"sampling_topk": 0}])
def test_a_mask_that_leaves_one_token_or_none(target, dtype, options):
    scores = torch.full((300,), -math.inf, dtype=dtype)
    assert constant(target, scores, **options) == []
    scores[200] = -5
    assert [(h.ids, h.score) for h in constant(target, scores, num_hypotheses=1, **options)] == [
        ([200, 200], 0)
    ]


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("normalize", [True, False])
def test_nan_raises(target, bad, normalize):
    with pytest.raises(InputError, match="NaN"):
        constant(target, [0.0] * 150 + [bad, 1], normalize=normalize)


def test_large_batches_are_shared_among_threads():
    logits = torch.randn(50, 50_257)

    def run(threads):
        torch.set_num_threads(threads)
        step = lambda tokens, state: (logits[(tokens + state) % 50], state)  # noqa: E731
        return beam_search(step, torch.arange(8), 0, max_decoding_length=3)

    assert run(2) == run(1)


def test_sample_draws_several_for_each_sentence(target):
    model = Language(target.tensors)
    arguments = {"batch_dim": 1, "max_decoding_length": 5, "num_hypotheses": 6, "seed": 5}
    found = sample(model, model.start, 1, 2, **arguments)
    assert [len(samples) for samples in found] == [6] * 5
    kept = sample(model, model.start, 1, 2, drop_finished=False, **arguments)
    assert [[h.ids for h in each] for each in kept] == [[h.ids for h in each] for each in found]
    assert all(a.score >= b.score for each in found for a, b in zip(each, each[1:], strict=False))


def test_a_glossary_and_unknowns_use_the_source_ids(target):
    attention = torch.tensor([0.1, 0.7, 0.2], device=target.tensors)
    scores = torch.tensor([3.0, 0, 1, 0.5], device=target.tensors)
    ((best,),) = beam_search(
        lambda tokens, _: (scores.expand(len(tokens), -1), None, attention.expand(len(tokens), -1)),
        bos_id=4,
        max_decoding_length=2,
        source_ids=[[7, 8, 9]],
        device=target.tensors,
        glossary={(8, 9): [3], (6,): [1]},
        unk_id=0,
        replace_unknowns=True,
        return_alignment=True,
    )
    assert sorted(best.ids) == [3, 8] and best.alignment == [(1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bos_id": None}, "bos_id or a prompt"),
        ({"eos_id": 12}, "ids below 12"),
        ({"batch_size": 4}, "check batch_dim"),
        ({"max_decoding_length": [3, 0, 3, 3, 3]}, "max_decoding_length"),
        ({"state": object()}, "pass reorder"),
        ({"return_attention": True}, "attention"),
        ({"step": lambda tokens, state: torch.zeros(5, 12)}, "must return"),
        ({"step": lambda tokens, state: (torch.zeros(4, 12), state)}, r"shape \[5, 12\]"),
        ({"step": lambda tokens, state: (torch.zeros(5, 12), state[:, :2])}, "set batch_dim"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Language("cpu").search(**arguments)


@pytest.mark.parametrize("device", ["cpu:0", ON_GPU])
def test_a_step_may_keep_its_tokens_under_any_name_for_the_device(device):
    model, seen = Language(device), []

    def step(tokens, state):
        seen.append((tokens, tokens.tolist()))
        return model(tokens, state)

    model.search(step, device=device)
    assert len(seen) > 2 and all(tokens.tolist() == values for tokens, values in seen)


@pytest.mark.parametrize("prompt", [np.ones((5, 2), int), torch.ones(5, 2, dtype=torch.long)])
def test_the_state_and_not_a_cpu_prompt_says_where_tokens_go(prompt):
    def step(tokens, state):
        raise LookupError(tokens.device)

    with pytest.raises(LookupError, match="meta"):
        beam_search(step, torch.zeros(5, 3, device="meta"), prompt=prompt, max_decoding_length=2)


def test_sample_never_turns_into_a_beam_search():
    model, ones = Language("cpu"), {"sampling_topk": 1, "sampling_topp": 1}
    arguments = {"batch_dim": 1, "max_decoding_length": 5, "num_hypotheses": 2} | ones
    assert all(a.ids == b.ids for a, b in sample(model, model.start, 1, 2, **arguments))
    with pytest.raises(InputError, match="sample has no beam"):
        sample(model, model.start, 1, 2, beam_size=4, **arguments)
