"""The ops from the decoders' features to the next step's rows."""

import numpy as np

from pys2s import _native
from pys2s.decoding.ensembles import blend_terms
from pys2s.devices.backend import Buffer, Head, Op, Weights
from pys2s.engine.decoder_ops import DecoderOps
from pys2s.engine.plan import Plan


def output_ops(members: list[DecoderOps], lm: DecoderOps | None) -> list[list[Op]]:
    """For the even step and for the odd one."""
    first = members[0]
    plan = first.plan
    heads = [
        Head(decoder.features, _weights(decoder.plan), kind, weight)
        for decoder, kind, weight in blend_terms(members, lm, plan.mode.lm_weight)
    ]
    stages = plan.backend.output(plan.batch, [rows.count for rows in plan.rows], heads)
    if plan.mode.rules.edits:
        weights = first.context.weights if plan.mode.rules.coverage else None
        continues_word = (
            plan.shared("glued", lambda: _continues_word(plan)) if plan.mode.rules.phrases else None
        )
        for parity, rows in enumerate(plan.rows):
            edit = _native.edit(plan.batch, parity, weights, continues_word=continues_word)
            stages[parity].insert(0, plan.backend.kernel(rows.count, edit))
    return stages


def _continues_word(plan: Plan) -> Buffer | None:
    if not (tokenizer := plan.model.target_tokenizer):
        return None
    flags = np.pad(tokenizer.continues_word(), (0, -len(tokenizer.tokens) % _native.LOGIT_TILE))
    bits = np.packbits(flags, bitorder="little").view(np.int32)
    words = plan.backend.int_buffer(len(bits), False)
    plan.backend.write(words, bits)
    return words


def _weights(plan: Plan) -> Weights:
    # A heavy language model multiplies its rounding errors past what screening can mend.
    exact = plan.mode.draws_from_many or plan.mode.lm_weight > 1
    return plan.shared(
        f"output, exact {exact}",
        lambda: plan.backend.pack_output(
            plan.constant("decoder.output.weight"), plan.model.tensor("decoder.output.bias"), exact
        ),
    )
