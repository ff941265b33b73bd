"""The slow and obvious twin of the search in docs/definitions.md."""

import itertools
from typing import NamedTuple

import torch


class Found(NamedTuple):
    ids: list
    log_probs: list
    attention: list
    states: list
    total: float = 0.0
    score: float = 0.0


@torch.no_grad()
def extend(module, memory, ids, state):
    """Log-probabilities of the next token, the state, and the attention weights."""
    decoder = module.decoder
    embedded = decoder.embedding.weight[ids[-1:]] if ids else module.first_input(1)
    features, state, weights = decoder.step(embedded, state, memory)
    return decoder.output(features)[0].log_softmax(0), state, weights


def holds(ids, phrase):
    return any(ids[i : i + len(phrase)] == list(phrase) for i in range(len(ids)))


def gains(config, ids, log_probs, options):
    """What each token would add to the total of the hypothesis `ids`."""
    gain, prefix = log_probs.clone(), options.get("target_prefix", ())
    if len(ids) < len(prefix):
        return gain.where(torch.arange(len(gain)) == prefix[len(ids)], -torch.inf)
    gain[ids] *= options.get("repetition_penalty", 1)
    size = options.get("no_repeat_ngram_size", 0)
    ngrams = [ids[i : i + size] for i in range(len(ids) - size + 1)] if size else []
    for *opening, last in [*ngrams, *options.get("suppress_sequences", ())]:
        if len(opening) <= len(ids) and ids[len(ids) - len(opening) :] == opening:
            gain[last] = -torch.inf
    gain[config.banned_ids] = -torch.inf
    if len(ids) < options.get("min_decoding_length", 1):
        gain[config.eos_id] = -torch.inf
    return gain


@torch.no_grad()
def search(module, encoded, beam_size, limit, length_penalty=1.0, others=(), lm=None, **options):
    """`encoded` is one sentence's memory and start state. `others` are more such pairs of a module
    and its encoding, for an ensemble, and so is `lm`."""
    config, members = module.config, [(module, encoded), *others]
    models = members + [lm] * bool(lm)
    enough = max(1, round(beam_size * options.get("patience", 1)))
    live, finished = [Found([], [], [], [state for _, (_, state) in models])], []
    for length in range(1, limit + 1):
        candidates = []
        for parent in live:
            outputs = [
                extend(each, memory, parent.ids, state)
                for (each, (memory, _)), state in zip(models, parent.states, strict=True)
            ]
            predicted, states, weights = zip(*outputs, strict=True)
            log_probs = predicted[0]
            if others:
                log_probs = torch.stack(predicted[: len(members)]).exp().mean(0).log()
            gain = gains(config, parent.ids, log_probs, options)
            gain += options["lm_weight"] * predicted[-1] if lm else 0
            for token in gain.argsort(descending=True, stable=True)[: 2 * beam_size].tolist():
                total = float(parent.total + gain[token])
                ids, steps = [*parent.ids, token], [*parent.log_probs, float(log_probs[token])]
                score = total / length**length_penalty
                candidates.append(
                    Found(ids, steps, [*parent.attention, weights[0]], states, total, score)
                )
        # Python's sorts are stable, which gives the tie rules.
        ranked = sorted((c for c in candidates if c.total > -torch.inf), key=lambda c: -c.total)
        for found in ranked[:beam_size]:
            if found.ids[-1] == config.eos_id or length == limit:
                finished.append(with_coverage(found, length_penalty, options))
        finished.sort(key=lambda c: -c.score)
        live = [c for c in ranked[: 2 * beam_size] if c.ids[-1] != config.eos_id][:beam_size]
        if not live or (len(finished) >= enough and live[0].score <= finished[enough - 1].score):
            break
    return finished[:beam_size]


def with_coverage(found, length_penalty, options):
    if not (weight := options.get("coverage_penalty")):
        return found
    total = found.total + weight * float(torch.cat(found.attention).sum(0).clamp(max=1).log().sum())
    return found._replace(total=total, score=total / len(found.ids) ** length_penalty)


def translate(
    module, source, beam_size, limit=None, length_penalty=1.0, others=(), lm=None, **options
):
    with torch.no_grad():
        first, *rest = [(each, each.encode([source])) for each in (module, *others)]
        lm = lm and (lm, lm.encode([source]))
    limit = limit or module.config.length_limit(len(source))
    return search(*first, beam_size, limit, length_penalty, rest, lm, **options)


def every_output(words, eos, limit):
    ended = [[*ids, eos] for n in range(1, limit) for ids in itertools.product(words, repeat=n)]
    return ended + [list(ids) for ids in itertools.product(words, repeat=limit)]


def assert_same(translation, expected, tolerance=2e-4):
    hypotheses = getattr(translation, "hypotheses", translation)
    assert [h.ids for h in hypotheses] == [found.ids for found in expected]
    for hypothesis, found in zip(hypotheses, expected, strict=True):
        got = [hypothesis.score, hypothesis.log_prob, *hypothesis.token_log_probs]
        wanted = [found.score, sum(found.log_probs), *found.log_probs]
        torch.testing.assert_close(got, wanted, atol=tolerance, rtol=1e-5)
        if hypothesis.attention is not None:
            torch.testing.assert_close(
                torch.tensor(hypothesis.attention),
                torch.cat(found.attention),
                atol=tolerance,
                rtol=0,
            )
