"""The ops from the decoders' features to the next step's rows."""

import numpy as np

from pys2s import _native
from pys2s.engine.backend import Buffer, Step
from pys2s.engine.decoder_ops import DecoderOps
from pys2s.engine.plan import Plan
from pys2s.search.blending import blend_terms


def output_ops(members: list[DecoderOps], lm: DecoderOps | None) -> list[list[Step]]:
    """For the even step and for the odd one."""
    first = members[0]
    plan = first.plan
    stages = _blended(members, lm) if lm or len(members) > 1 else _alone(plan, first.features)
    if plan.mode.rules.edits:
        weights = first.context.weights if plan.mode.rules.coverage else None
        glued = plan.shared("glued", lambda: _glued(plan)) if plan.mode.rules.phrases else None
        for parity, rows in enumerate(plan.rows):
            edit = _native.edit(plan.batch, parity, weights, glued=glued)
            stages[parity].insert(0, plan.backend.kernel(rows.count, edit))
    return stages


def _glued(plan: Plan) -> Buffer | None:
    if not (tokenizer := plan.model.target_tokenizer):
        return None
    flags = np.pad(tokenizer.continues_word(), (0, -len(tokenizer.tokens) % _native.LOGIT_TILE))
    bits = np.packbits(flags, bitorder="little").view(np.int32)
    words = plan.backend.words(len(bits), False)
    plan.backend.write(words, bits)
    return words


def _alone(plan: Plan, features: Buffer) -> list[list[Step]]:
    # A draw depends on every logit, so none can be left as an estimate.
    exact = plan.mode.rules.sampling
    weights = plan.shared(
        f"output, exact {exact}",
        lambda: plan.backend.pack_output(
            plan.constant("decoder.output.weight"), plan.model.tensor("decoder.output.bias"), exact
        ),
    )
    return plan.backend.output(plan.batch, [rows.count for rows in plan.rows], features, weights)


def _blended(members: list[DecoderOps], lm: DecoderOps | None) -> list[list[Step]]:
    plan = members[0].plan
    backend, counts = plan.backend, [rows.count for rows in plan.rows]
    shape = (plan.row_capacity, plan.config.decoder.vocab_size)
    scores, selects = backend.select(plan.batch, counts, *shape, fused=bool(lm))
    logits, own = plan.buffer(*shape, float32=True), scores[0]
    terms = blend_terms(members, own, lm, scores[-1], plan.mode.lm_weight)
    stages: list[list[Step]] = [[], []]
    for decoder, kind, out, weight in terms:
        matrix = decoder.plan.model.tensor("decoder.output.weight")
        packed = decoder.plan.shared("logits", lambda matrix=matrix: backend.pack(matrix))
        bias = decoder.plan.constant("decoder.output.bias", float32=True)
        for stage, count in zip(stages, counts, strict=True):
            blend = _native.blend(count.value, kind, out, own, logits, bias, weight)
            stage += [
                backend.linear(count, logits, decoder.features, packed),
                backend.kernel(count, blend),
            ]
    return [[*stage, select] for stage, select in zip(stages, selects, strict=True)]
