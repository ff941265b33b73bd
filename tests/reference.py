"""The slow and obvious twin of the search in docs/search.md."""

from typing import NamedTuple

import torch


class Found(NamedTuple):
    ids: list
    log_probs: list
    attention: list
    state: list
    total: float = 0.0
    score: float = 0.0


@torch.no_grad()
def extend(module, memory, hypothesis):
    """Log-probabilities of the next token, the state, and the attention weights."""
    decoder = module.decoder
    embedded = (
        decoder.embedding.weight[hypothesis.ids[-1:]] if hypothesis.ids else module.first_input(1)
    )
    features, state, weights = decoder.step(embedded, hypothesis.state, memory)
    return decoder.output(features)[0].log_softmax(0), state, weights


@torch.no_grad()
def search(module, encoded, beam_size, limit, length_penalty=1.0):
    """`encoded` is the memory and start state of one sentence."""
    config, (memory, state) = module.config, encoded
    live, finished = [Found([], [], [], state)], []
    for length in range(1, limit + 1):
        banned = config.banned_ids + [config.eos_id] * (length == 1)
        candidates = []
        for parent in live:
            log_probs, state, weights = extend(module, memory, parent)
            log_probs[banned] = -torch.inf
            for token in log_probs.argsort(descending=True, stable=True)[: 2 * beam_size].tolist():
                total = float(parent.total + log_probs[token])
                ids, steps = [*parent.ids, token], [*parent.log_probs, float(log_probs[token])]
                score = total / length**length_penalty
                candidates.append(
                    Found(ids, steps, [*parent.attention, weights], state, total, score)
                )
        # Python's sorts are stable, which gives the tie rules.
        ranked = sorted((c for c in candidates if c.total > -torch.inf), key=lambda c: -c.total)
        finished += [c for c in ranked[:beam_size] if c.ids[-1] == config.eos_id or length == limit]
        finished.sort(key=lambda c: -c.score)
        live = [c for c in ranked[: 2 * beam_size] if c.ids[-1] != config.eos_id][:beam_size]
        if not live or (
            len(finished) >= beam_size and live[0].score <= finished[beam_size - 1].score
        ):
            break
    return finished[:beam_size]


def translate(module, source, beam_size, limit=None, length_penalty=1.0):
    with torch.no_grad():
        encoded = module.encode([source])
    return search(
        module, encoded, beam_size, limit or module.config.length_limit(len(source)), length_penalty
    )


def assert_same(translation, expected, tolerance=2e-4):
    assert [h.ids for h in translation.hypotheses] == [found.ids for found in expected]
    for hypothesis, found in zip(translation.hypotheses, expected, strict=True):
        got = [hypothesis.score, hypothesis.log_prob, *hypothesis.token_log_probs]
        wanted = [found.score, found.total, *found.log_probs]
        torch.testing.assert_close(got, wanted, atol=tolerance, rtol=1e-5)
        if hypothesis.attention is not None:
            torch.testing.assert_close(
                torch.tensor(hypothesis.attention),
                torch.cat(found.attention),
                atol=tolerance,
                rtol=0,
            )
