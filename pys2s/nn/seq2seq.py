"""The whole model: encoder, start state and decoder."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pys2s.arguments import plain
from pys2s.errors import ModelError
from pys2s.model.config import ModelConfig
from pys2s.model.folder import Model
from pys2s.model.shapes import tied_names, weight_shapes
from pys2s.nn.decoder import Decoder
from pys2s.nn.encoder import Encoder
from pys2s.nn.from_modules.roles import Roles, convert_modules
from pys2s.nn.layers import PLAIN, Layers, Memory, State
from pys2s.nn.normalized import linear
from pys2s.nn.speech_encoder import SpeechEncoder
from pys2s.text.tokenizer import Tokenizer

# What `encode` and `attach` give: the memory and the start state.
Encoded = tuple[Memory | None, State]


def pad(sentences: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Returns ids [batch, time], padded with zeros, and their lengths."""
    lengths = [len(ids) for ids in sentences]
    width = max(lengths)
    rows = [[*ids, *[0] * (width - len(ids))] for ids in sentences]
    return torch.tensor(rows, dtype=torch.long, device="cpu"), torch.tensor(lengths, device="cpu")


class Seq2Seq(nn.Module):
    """A recurrent encoder-decoder or language model, with its tokenizers."""

    def __init__(
        self,
        config: ModelConfig,
        source_tokenizer: Tokenizer | None = None,
        target_tokenizer: Tokenizer | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if not isinstance(config, ModelConfig):
            raise ModelError(f"config must be a ModelConfig, not {type(config).__name__}")
        self.config = config
        self.credit: str | None = None  # for the data of the model that this one was loaded from
        self.source_tokenizer, self.target_tokenizer = _with_special_tokens(
            config, source_tokenizer, target_tokenizer
        )
        self.decoder = Decoder(config.decoder, dropout)
        if config.encoder:
            self.encoder = Encoder(config.encoder, dropout)
        if config.audio:
            self.listener = SpeechEncoder(config.audio, config.decoder.vocab_size, dropout)
        if config.bridge != "none":
            self.bridge = linear(
                [config.summary_size], config.decoder.state_size, config.decoder.layer_norm
            )
        for name in tied_names(config):
            self.get_submodule(name.removesuffix(".weight")).weight = self.decoder.embedding.weight
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=0.1)

    def encode(
        self, sources: Sequence[Sequence[int] | np.ndarray | Tensor], layers: Layers = PLAIN
    ) -> Encoded:
        """Returns the memory and the decoder's start state for a batch of sources.

        A source is a list of ids, or an array [time, width] of an image's or a clip's features. A
        language model uses only the number of sources.
        """
        weight = self.decoder.embedding.weight
        if self.config.image or self.config.audio:
            values = pad_sequence(
                [
                    torch.as_tensor(each, dtype=weight.dtype, device=weight.device)
                    for each in sources
                ],
                batch_first=True,
            )
            lengths = torch.tensor(list(map(len, sources)), device="cpu")
            if self.config.audio:
                values, lengths = self.listener(values, lengths, layers)
            else:
                values = layers.dropout(self.decoder.dropout, values)
            return self.attach(values, _length_mask(lengths).to(weight.device), None, layers)
        if not self.config.encoder:
            zeros = weight.new_zeros(len(sources), self.config.decoder.state_size)
            return None, self.decoder.start(zeros)
        ids, lengths = pad([self.config.encoder.prepare(plain(ids)) for ids in sources])
        mask = _length_mask(lengths).to(weight.device)
        values, final = self.encoder(ids.to(weight.device), lengths, layers)
        summary = final.flatten(1) if self.config.start == "last" else _masked_mean(values, mask)
        state = self._start_state(summary, layers)
        if self.config.decoder.score == "none":
            values, mask = final[:, -1, :1], mask[:, :1]
        return self.decoder.attention.prepare(values, mask, layers), state

    def attach(
        self, values: Tensor, mask: Tensor, state: Tensor | None = None, layers: Layers = PLAIN
    ) -> Encoded:
        """Returns what `encode` does, given another encoder's output [batch, time, width].

        `mask` is false at padding. `state` is a flat start state; by default it is derived as the
        config says.
        """
        memory = self.decoder.attention.prepare(values, mask, layers)
        if state is None:
            return memory, self._start_state(_masked_mean(values, mask), layers)
        return memory, self.decoder.start(state)

    def _start_state(self, summary: Tensor, layers: Layers) -> State:
        """Returns the decoder's start state for a summary of the encoder's output."""
        size = self.config.decoder.state_size
        if self.config.start == "zeros":
            return self.decoder.start(summary.new_zeros(len(summary), size))
        if self.config.bridge == "none":
            return self.decoder.start(summary.repeat(1, size // summary.size(1)))
        flat = layers.linear(self.bridge, summary)
        return self.decoder.start(
            flat if self.config.bridge == "linear" else getattr(flat, self.config.bridge)()
        )

    def set_dropout(self, rate: float) -> None:
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate
            if isinstance(module, nn.RNNBase) and module.num_layers > 1:
                module.dropout = rate

    def first_input(self, rows: int) -> Tensor:
        """Returns the decoder's first input: the embedding of BOS, or zeros if there is none."""
        table, bos = self.decoder.embedding.weight, self.config.bos_id
        return (torch.zeros_like(table[0]) if bos is None else table[bos]).expand(rows, -1)

    def features(
        self, encoded: Encoded, targets: Tensor, sizes: list[int], layers: Layers = PLAIN
    ) -> Tensor:
        """Returns the output layer's input for each of `targets`, with teacher forcing.

        `targets` are packed by time step, and step i has the first `sizes[i]` sentences.
        """
        memory, state = encoded
        decoder = self.decoder
        steps = targets.split(sizes)
        earlier = torch.cat(
            [targets[:0], *(ids[:n] for ids, n in zip(steps, sizes[1:], strict=False))]
        )
        inputs = torch.cat([self.first_input(sizes[0]), decoder.embedding(earlier)])
        outputs = []
        for embedded in layers.dropout(decoder.dropout, inputs).split(sizes):
            if (rows := len(embedded)) < len(state[0]):
                state = [part[:rows] for part in state]
                if memory is not None:
                    memory = Memory(*(part[:rows] for part in memory))
            features, state, _ = decoder.step(embedded, state, memory, layers)
            outputs.append(features)
        return layers.dropout(decoder.dropout, torch.cat(outputs))

    def forward(self, encoded: Encoded, targets: Tensor, layers: Layers = PLAIN) -> Tensor:
        """Returns logits [batch, time, vocabulary] for each target, given the ones before it."""
        batch, time = targets.shape
        features = self.features(encoded, targets.T.flatten(), [batch] * time, layers)
        return self.decoder.output(
            features.unflatten(0, (time, batch)).transpose(0, 1).contiguous()
        )

    def to_model(self, dtype: torch.dtype = torch.float32) -> Model:
        """Returns a copy of the weights as a `Model`, which does not need PyTorch."""
        tensors = self.state_dict()
        weights = {
            name: tensors[name].to("cpu", dtype, copy=True).numpy()
            for name in weight_shapes(self.config)
        }
        return Model(
            self.config, weights, self.source_tokenizer, self.target_tokenizer, self.credit
        )

    @classmethod
    def from_model(cls, model: Model) -> "Seq2Seq":
        """Returns a module with a copy of the model's weights, in eval mode."""
        module = cls(model.config, model.source_tokenizer, model.target_tokenizer)
        module.credit = model.credit
        module.load_state_dict(
            {name: torch.tensor(model.tensor(name), device="cpu") for name in module.state_dict()}
        )
        return module.eval()

    @classmethod
    def from_modules(
        cls,
        *,
        source_tokenizer: Tokenizer | None = None,
        target_tokenizer: Tokenizer | None = None,
        **roles: Unpack[Roles],
    ) -> "Seq2Seq":
        """Copies a hand-written model's parts, given by role. See docs/own-modules.md."""

        def build(config: ModelConfig, weights: dict[str, Tensor]) -> "Seq2Seq":
            with torch.device("meta"):
                module = cls(config, source_tokenizer, target_tokenizer)
            for name, tensor in weights.items():
                owner, _, attribute = name.rpartition(".")
                setattr(module.get_submodule(owner), attribute, nn.Parameter(tensor.contiguous()))
            return module.eval()

        # We work on the CPU, while the user's check may count on torch's default device.
        if callable(check := roles.get("check")):
            default_device = torch.get_default_device()

            def check_on_default_device(*inputs: Any) -> Any:
                with default_device:
                    return check(*inputs)

            roles["check"] = check_on_default_device
        with torch.device("cpu"):
            return convert_modules(build, roles)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Seq2Seq":
        return cls.from_model(Model.load(folder))

    def save(self, folder: str | os.PathLike[str]) -> None:
        self.to_model().save(folder)


def _with_special_tokens(
    config: ModelConfig, source: Tokenizer | None, target: Tokenizer | None
) -> tuple[Tokenizer | None, Tokenizer | None]:
    """Returns the source and target tokenizers, with the model's special tokens marked.

    A source's special tokens are its prefix and suffix, and those spelt like the target's.
    """
    joint = source is target
    ids = {config.eos_id, config.bos_id, config.pad_id}
    if target:
        target = target.for_model({id for id in ids if id is not None and id < len(target.tokens)})
    if joint:
        return target, target
    if not source or not target or not config.encoder:
        return source, target
    names = {token for id, token in enumerate(target.tokens) if id in target.special_ids}
    named = {id for id, token in enumerate(source.tokens) if token in names}
    special_ids = {*named, *config.encoder.prefix_ids, *config.encoder.suffix_ids}
    return source.for_model(special_ids), target


def _length_mask(lengths: Tensor) -> Tensor:
    return torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)
