"""Finds the wiring of a model's parts that gives its author's own logits."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pys2s.errors import ModelError
from pys2s.model.config import EncoderConfig, ModelConfig
from pys2s.nn.adoption.decoders import Weights, Wiring, wirings
from pys2s.nn.adoption.parts import CELL_TENSORS, Parts
from pys2s.nn.adoption.starts import Start, starts

Check = Callable[[Any, Tensor], Any]
Build = Callable[[ModelConfig, Weights], Any]

# Relative to the spread of the logits. Rounding in float32 stays well below it.
_TOLERANCE = 3e-5
# Candidates are compared on this many of the likeliest tokens.
_COMPARED_TOKENS = 200
_ELSEWHERE = "pys2s.beam_search can decode any PyTorch model"


class Probe(NamedTuple):
    source: Any  # ids, a memory, or None
    targets: Tensor  # [1, time]; the last one is never read
    logits: Tensor  # [time, vocabulary]


class Adoption:
    """`build` makes a Seq2Seq around weights; `base` has the model's special ids."""

    def __init__(
        self,
        parts: Parts,
        encoder: EncoderConfig | None,
        memory_size: int,
        base: dict[str, Any],
        build: Build,
    ) -> None:
        self._parts, self._encoder, self._base, self._build = parts, encoder, base, build
        self._memory_size = memory_size
        self._starts = list(starts(parts, memory_size))
        if not self._starts or not next(self._wirings(), None):
            raise ModelError(
                f"the widths of these parts fit no decoder that pys2s has; {_ELSEWHERE}"
            )

    def unchecked(self) -> Any:
        wiring, start = next(self._wirings()), self._starts[0]
        plain = not self._encoder or (
            self._encoder.direction_count == 1
            and self._encoder.layers == wiring.config.layers
            and start.kind == "last"
        )
        if wiring.guessed or self._parts.bridges or not plain:
            raise ModelError(
                "these parts could be wired in several ways: pass check, so that the right one "
                "is found"
            )
        return self._finish(wiring, start if self._encoder else self._starts[-1], 0)

    def checked(self, check: Check, device: torch.device) -> Any:
        probe = self._probe(check, device, 6)
        if not torch.equal(probe.logits, self._probe(check, device, 6).logits):
            raise ModelError("check gives other logits each time: turn dropout off with eval()")
        _, wiring, start, table = min(self._trials(probe), key=lambda trial: trial[0])
        module = self._finish(wiring, start, table)
        for each in (probe, self._probe(check, device, 11)):
            logits = module(self._encode(module, each), each.targets)
            if not (error := float(_errors(logits, each.logits))) <= _TOLERANCE:
                raise ModelError(
                    "no wiring of these parts gives the logits of check: the closest is off by "
                    f"{error:.1e} of their spread. Check the roles, bos_id and eval(), and compute "
                    f"in float32; {_ELSEWHERE}"
                )
        return module

    def _wirings(self, parts: Parts | None = None) -> Iterator[Wiring]:
        return wirings(parts or self._parts, self._memory_size)

    def _tables(self, table: Tensor, of_source: bool = False) -> list[Tensor]:
        """An embedding as it is, the target's after a ReLU, both scaled, or the target's alone."""
        scaled = table * table.size(1) ** 0.5
        return [table, table, scaled, table] if of_source else [table, table.relu(), scaled, scaled]

    def _probe(self, check: Check, device: torch.device, length: int) -> Probe:
        generator, bos = torch.Generator().manual_seed(length), self._base["bos_id"]

        def ordinary(size: int, count: int) -> Tensor:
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
            source = ordinary(self._encoder.vocab_size, length + 1)
            given = torch.tensor([self._encoder.prepare(source[0].tolist())])
        size = len(self._parts.output.weight)
        targets = ordinary(size, length)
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

    def _trials(self, probe: Probe) -> Iterator[tuple[float, Wiring, Start, int]]:
        """Tries each wiring with all the start states as one batch, on a small vocabulary."""
        parts, length = self._parts, probe.targets.size(1)
        kept = probe.logits.amax(0).topk(min(_COMPARED_TOKENS, probe.logits.size(1))).indices
        read = torch.cat([probe.targets[0], torch.tensor([self._base["bos_id"]])])
        small = parts._replace(output=type(parts.output)(*(each[kept] for each in parts.output)))
        targets = torch.arange(length).expand(len(self._starts), -1)
        for table, embedding in enumerate(self._tables(parts.embedding[read])):
            memory, summary, states = self._encoded(probe, table)
            for wiring, whole in zip(self._wirings(small), self._wirings(), strict=True):
                config = dataclasses.replace(wiring.config, vocab_size=max(length + 1, len(kept)))
                module = self._build(
                    ModelConfig(config, eos_id=0, bos_id=length, pad_id=None),
                    _prefixed(wiring, embedding),
                )
                values = (summary if config.score == "none" else memory).expand(len(states), -1, -1)
                encoded = module.attach(
                    values, torch.ones(values.shape[:2], dtype=torch.bool), states
                )
                errors = _errors(module(encoded, targets), probe.logits[:, kept])
                # Rounding must not put an odd start state ahead of the usual one that it equals.
                best = int((errors <= errors.min() * 1.01).int().argmax())
                yield float(errors[best]), whole, self._starts[best], table

    def _encoded(self, probe: Probe, table: int) -> tuple[Tensor, Tensor, Tensor]:
        """The memory, the context of a decoder without attention, and every start state."""
        memory = torch.zeros(1, 1, 1) if probe.source is None else probe.source
        summaries = {"zeros": torch.zeros(0)}
        if self._encoder:
            module = self._finish(next(self._wirings()), self._starts[0], table)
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

    def _finish(self, wiring: Wiring, start: Start, table: int) -> Any:
        parts, encoder = self._parts, self._encoder
        weights, decoder, base = (
            _prefixed(wiring, self._tables(parts.embedding)[table]),
            wiring.config,
            self._base,
        )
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
            weights["encoder.embedding.weight"] = self._tables(parts.source_embedding, True)[table]
            for i, layer in enumerate(parts.encoder.layers):
                for (cell, end), (k, name) in itertools.product(
                    zip(layer, ("", "_reverse"), strict=False), enumerate(CELL_TENSORS)
                ):
                    weights[f"encoder.rnn.{name}_l{i}{end}"] = cell[k]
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
        return self._build(ModelConfig(decoder, encoder, start.kind, activation, **base), weights)  # type: ignore[arg-type]


def _prefixed(wiring: Wiring, embedding: Tensor) -> Weights:
    return {
        f"decoder.{name}": each
        for name, each in (wiring.weights | {"embedding.weight": embedding}).items()
    }


def _errors(logits: Tensor, expected: Tensor) -> Tensor:
    """For each of a batch, the largest difference that a softmax would not remove."""
    logits, real = logits[:, :, : expected.size(1)], expected.isfinite()
    best = expected.argmax(1, keepdim=True)
    expected = (expected - expected.gather(1, best)).where(real, 0)
    logits = (logits - logits.gather(2, best.expand(len(logits), -1, -1))).where(real, 0)
    errors = (logits - expected).abs().amax((1, 2)) / expected.abs().max().clamp(min=1e-3)
    return errors.nan_to_num(torch.inf)
