"""Finds the wiring of a model's parts that gives its author's own logits."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pys2s.errors import ModelError
from pys2s.model.config import EncoderConfig, ModelConfig
from pys2s.nn.from_modules.decoders import Weights, Wiring, wirings
from pys2s.nn.from_modules.parts import CELL_TENSORS, Parts
from pys2s.nn.from_modules.starts import Start, starts
from pys2s.nn.layers import Layers, State

Check = Callable[..., object]
Build = Callable[[ModelConfig, Weights], Any]

# Relative to the spread of the logits. Rounding in float32 stays well below it.
_TOLERANCE = 3e-5
# Candidates are compared on this many of the likeliest tokens.
_COMPARED_TOKENS = 200
_ALTERNATIVE = "pys2s.beam_search can decode any PyTorch model"


class Probe(NamedTuple):
    """A random input, and the logits that the user's model gives for it."""

    source: Any  # ids, a memory, or None
    targets: Tensor  # [1, time]; the last one is never read
    logits: Tensor  # [time, vocabulary]


class _CachingLayers(Layers):
    """Caches each layer's output by its input. Most wirings agree up to their last few layers."""

    def __init__(self) -> None:
        self._results: dict[tuple[Any, ...], Any] = {}

    def linear(self, layer: nn.Module, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._once(layer, [x], lambda: layer(x))

    def cell(self, cell: nn.Module, x: Tensor, state: State) -> State:
        return self._once(cell, [x, *state], lambda: Layers.cell(self, cell, x, state))

    def _once(self, layer: nn.Module, inputs: list[Tensor], compute: Callable[[], Any]) -> Any:
        digest = hashlib.sha256()
        for tensor in inputs:
            digest.update(tensor.contiguous().numpy().data)
        key = (digest.digest(), *(weight.data_ptr() for weight in layer.parameters()))
        if key not in self._results:
            # The layer is kept too, so that no other weights can take its addresses.
            self._results[key] = compute(), layer
        return self._results[key][0]


class WiringSearch:
    """Tries every wiring, start state and embedding variant against the user's logits.

    `build` makes a `Seq2Seq` from a config and weights.
    """

    def __init__(
        self,
        parts: Parts,
        encoder: EncoderConfig | None,
        memory_size: int,
        special_ids: dict[str, Any],
        build: Build,
    ) -> None:
        self._parts = parts
        self._encoder = encoder
        self._special_ids = special_ids
        self._build = build
        self._memory_size = memory_size
        self._starts = list(starts(parts, memory_size))
        self._wirings = list(wirings(parts, memory_size))
        if not self._starts or not self._wirings:
            raise ModelError(
                f"the widths of these parts fit no decoder that pys2s has; {_ALTERNATIVE}"
            )

    def run(self, check: Check, device: torch.device) -> Any:
        """Returns the closest model, after verifying it on the full vocabulary and a new input."""
        probe = self._probe(check, device, 6)
        if not torch.equal(probe.logits, self._probe(check, device, 6).logits):
            raise ModelError("check gives other logits each time: turn dropout off with eval()")
        module = self._build_model(*self._closest(probe))
        for each in (probe, self._probe(check, device, 11)):
            logits = module(self._encode(module, each), each.targets)
            if not (error := float(_errors(logits, each.logits))) <= _TOLERANCE:
                raise ModelError(
                    "no wiring of these parts gives the logits of check: the closest is off by "
                    f"{error:.1e} of their spread. Check the roles, bos_id and eval(), and compute "
                    f"in float32; {_ALTERNATIVE}"
                )
        return module

    def _embedding_variants(self, table: Tensor, of_source: bool = False) -> list[Tensor]:
        """Returns an embedding table in each of four variants.

        They are: unchanged, the target's after a ReLU, both scaled by the square root of the width,
        and only the target's scaled.
        """
        scaled = table * table.size(1) ** 0.5
        return [table, table, scaled, table] if of_source else [table, table.relu(), scaled, scaled]

    def _probe(self, check: Check, device: torch.device, length: int) -> Probe:
        """Runs `check` on a seeded random input. Probabilities are converted to logits."""
        generator = torch.Generator().manual_seed(length)
        bos = self._special_ids["bos_id"]

        def random_ids(size: int, count: int) -> Tensor:
            # Special tokens come first or last, and a model may mask its padding.
            return torch.randint(
                min(4, size // 2), max(size - 4, size // 2 + 1), (1, count), generator=generator
            )

        source = (
            torch.randn(1, length + 1, self._memory_size, generator=generator)
            if self._memory_size
            else None
        )
        given = source
        if self._encoder:
            source = random_ids(self._encoder.vocab_size, length + 1)
            given = torch.tensor([self._encoder.prepare(source[0].tolist())])
        size = len(self._parts.output.weight)
        targets = random_ids(size, length)
        inputs = torch.cat([torch.tensor([[bos]]), targets[:, :-1]], 1)
        returned = check(None if given is None else given.to(device), inputs.to(device))
        if not hasattr(returned, "shape"):
            raise ModelError(
                f"check must return one tensor of logits, not a {type(returned).__name__}"
            )
        logits = torch.as_tensor(returned)
        if logits.numel() != length * size or logits.size(-1) != size:
            raise ModelError(
                f"check must return logits of shape [1, {length}, {size}], not {list(logits.shape)}"
            )
        logits = logits.reshape(length, size).to("cpu", torch.float32)
        if (logits >= 0).all() and torch.allclose(logits.sum(1), torch.ones(length), atol=1e-3):
            logits = logits.where(logits > 1e-30, 0).log()
        return Probe(source, targets, logits)

    def _closest(self, probe: Probe) -> tuple[Wiring, Start, int]:
        """Returns the wiring, start state and embedding variant that best match the probe.

        Each wiring runs on a small vocabulary, with a row for each variant and start state. The
        first step rules out nearly all of them, and only the rest take the other steps.
        """
        parts = self._parts
        start_count = len(self._starts)
        kept = probe.logits.amax(0).topk(min(_COMPARED_TOKENS, probe.logits.size(1))).indices
        expected = probe.logits[:, kept]
        input_ids = torch.cat([torch.tensor([self._special_ids["bos_id"]]), probe.targets[0, :-1]])
        embedded = torch.stack(
            self._embedding_variants(parts.embedding[input_ids]), 1
        )  # [time, variants, width]
        encoded = [self._memory_and_starts(probe, variant) for variant in range(embedded.size(1))]
        memory, summary, states = (torch.cat(each) for each in zip(*encoded, strict=True))
        small = parts._replace(output=type(parts.output)(*(each[kept] for each in parts.output)))
        caching = _CachingLayers()

        def errors(wiring: Wiring, steps: int, rows: Tensor, layers: Layers) -> Tensor:
            config = ModelConfig(wiring.config, eos_id=0, bos_id=None, pad_id=None)
            decoder = self._build(config, _prefixed(wiring, embedded[0])).decoder
            values = summary if wiring.config.score == "none" else memory
            variants = rows // start_count
            # Attention takes equally many rows for each memory.
            values = values if len(rows) == len(states) else values[variants]
            mask = torch.ones(values.shape[:2], dtype=torch.bool)
            keys = decoder.attention.prepare(values, mask, layers)
            state = decoder.start(states[rows])
            logits = []
            for inputs in embedded[:steps, variants]:
                features, state, _ = decoder.step(inputs, state, keys, layers)
                logits.append(decoder.output(features))
            return _errors(torch.stack(logits, 1), expected)

        every_row = torch.arange(len(states))
        trials = list(wirings(small, self._memory_size))
        first_step_errors = [errors(wiring, 1, every_row, caching) for wiring in trials]
        threshold = max(_TOLERANCE, min(float(first.min()) for first in first_step_errors))
        best = (torch.inf, 0, 0)
        for number, (wiring, first) in enumerate(zip(trials, first_step_errors, strict=True)):
            if len(rows := every_row[first <= threshold]):
                found = errors(wiring, len(embedded), rows, Layers())
                # Rounding must not put an odd start state ahead of the usual one that it equals.
                place = int((found <= found.min() * 1.01).int().argmax())
                best = min(best, (float(found[place]), number, int(rows[place])))
        _, number, row = best
        variant, start = divmod(row, start_count)
        return self._wirings[number], self._starts[start], variant

    def _memory_and_starts(self, probe: Probe, variant: int) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the memory, the context of a decoder without attention, and all start states."""
        memory = torch.zeros(1, 1, 1) if probe.source is None else probe.source
        summaries = {"zeros": torch.zeros(0)}
        if self._encoder:
            module = self._build_model(self._wirings[0], Start("zeros"), variant)
            ids = torch.tensor([self._encoder.prepare(probe.source[0].tolist())])
            memory, final = module.encoder(ids, torch.tensor([ids.size(1)]))
            summaries["last"] = final.flatten()
        summaries["mean"] = memory[0].mean(0)
        states = [
            start.apply(summaries[start.kind], self._parts.rnn.size) for start in self._starts
        ]
        return memory, final[:, -1, :1] if self._encoder else memory, torch.stack(states)

    def _encode(self, module: Any, probe: Probe) -> Any:
        if self._encoder or probe.source is None:
            return module.encode(probe.source.tolist() if self._encoder else [[]])
        return module.attach(probe.source, torch.ones(probe.source.shape[:2], dtype=torch.bool))

    def _build_model(self, wiring: Wiring, start: Start, variant: int) -> Any:
        """Builds the `Seq2Seq` for one wiring, start state and embedding variant."""
        parts, encoder = self._parts, self._encoder
        weights = _prefixed(wiring, self._embedding_variants(parts.embedding)[variant])
        decoder = wiring.config
        if (extra := len(parts.embedding) - decoder.vocab_size) > 0:
            # The embedding has tokens that the output lacks, such as BOS; they are never produced.
            decoder = dataclasses.replace(decoder, vocab_size=len(parts.embedding))
            pad = torch.nn.functional.pad
            weights["decoder.output.weight"] = pad(
                weights["decoder.output.weight"], (0, 0, 0, extra)
            )
            weights["decoder.output.bias"] = pad(
                weights["decoder.output.bias"], (0, extra), value=-1e4
            )
        if parts.encoder and parts.source_embedding is not None:
            weights["encoder.embedding.weight"] = self._embedding_variants(
                parts.source_embedding, True
            )[variant]
            for i, layer in enumerate(parts.encoder.layers):
                for cell, suffix in zip(layer, ("", "_reverse"), strict=False):
                    for name, tensor in zip(CELL_TENSORS, cell, strict=True):
                        weights[f"encoder.rnn.{name}_l{i}{suffix}"] = tensor
        if start.kind == "mean" and not encoder and not decoder.memory_size:
            # Only a decoder that reads the context can name the width of a caller's memory, so the
            # first cell reads it, with weights of zero.
            decoder = dataclasses.replace(decoder, attend="before", memory_size=self._memory_size)
            weight, size = weights["decoder.cells.0.weight_ih"], decoder.embedding_size
            zeros = weight.new_zeros(len(weight), self._memory_size)
            weights["decoder.cells.0.weight_ih"] = torch.cat(
                [weight[:, :size], zeros, weight[:, size:]], 1
            )
        activation = "none"
        if start.kind != "zeros":
            width = encoder.state_size if encoder and start.kind == "last" else self._memory_size
            bridge = start.bridge(width, decoder.hidden_size)
            if (
                parts.bridges
                or start.kind == "mean"
                or not torch.equal(bridge.weight, torch.eye(width))
            ):
                weights["bridge.weight"], weights["bridge.bias"] = bridge
                activation = start.activation
        config = ModelConfig(decoder, encoder, start.kind, activation, **self._special_ids)  # type: ignore[arg-type]
        return self._build(config, weights)


def _prefixed(wiring: Wiring, embedding: Tensor) -> Weights:
    """Returns a wiring's weights and the embedding under their names in a `Seq2Seq`."""
    return {
        f"decoder.{name}": each
        for name, each in (wiring.weights | {"embedding.weight": embedding}).items()
    }


def _errors(logits: Tensor, expected: Tensor) -> Tensor:
    """Returns each candidate's largest logit error, relative to the expected logits' spread.

    A constant offset is ignored, as a softmax would. `logits` may cover only the first steps.
    """
    finite, best = expected.isfinite(), expected.argmax(1, keepdim=True)
    expected = (expected - expected.gather(1, best)).where(finite, 0)
    spread = expected.abs().max().clamp(min=1e-3)
    steps = logits.size(1)
    logits = logits[:, :, : expected.size(1)]
    logits = logits - logits.gather(2, best[:steps].expand(len(logits), -1, -1))
    errors = (logits.where(finite[:steps], 0) - expected[:steps]).abs().amax((1, 2)) / spread
    return errors.nan_to_num(torch.inf)
