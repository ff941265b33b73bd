"""The configuration that describes a model's architecture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pys2s.arguments import check_fields
from pys2s.errors import ModelError

Cell = Literal["gru", "lstm"]
Score = Literal["none", "dot", "additive"]
GATES = {"gru": 3, "lstm": 4}
STATES = {"gru": 1, "lstm": 2}
USUAL_LENGTH_FACTOR = 3.0
_MOST_LAYERS = 1024
_MOST_UNITS = 1 << 23


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def _require_positive(config: object, *names: str) -> None:
    for name in names:
        most = _MOST_LAYERS if name == "layers" else _MOST_UNITS
        _require(0 < getattr(config, name) <= most, f"{name} must be from 1 to {most:,}")


def length_limit(length_factor: float, source_length: int) -> int:
    """Returns the default limit on output tokens for a source of this length."""
    return 10 + int(length_factor * source_length)


class SourceFormat(NamedTuple):
    """How an encoder reads a sentence of ids."""

    vocab_size: int
    prefix_ids: tuple[int, ...] = ()
    suffix_ids: tuple[int, ...] = ()
    reverse: bool = False

    def prepare(self, ids: Sequence[int]) -> tuple[int, ...]:
        """Returns a sentence as the encoder reads it: perhaps reversed, with prefix and suffix."""
        return self.prefix_ids + tuple(ids[::-1] if self.reverse else ids) + self.suffix_ids


@dataclass(frozen=True)
class EncoderConfig:
    """The architecture of a recurrent text encoder."""

    vocab_size: int
    embedding_size: int
    hidden_size: int
    cell: Cell = "gru"
    layers: int = 1
    directions: Literal["forward", "joined", "summed"] = "joined"
    reverse: bool = False
    prefix_ids: tuple[int, ...] = ()
    suffix_ids: tuple[int, ...] = ()
    layer_norm: bool = False

    def __post_init__(self) -> None:
        check_fields(self, ModelError)
        _require_positive(self, "vocab_size", "embedding_size", "hidden_size", "layers")
        for token in self.prefix_ids + self.suffix_ids:
            _require(0 <= token < self.vocab_size, f"id {token} is not in the source vocabulary")

    @property
    def direction_count(self) -> int:
        return 1 if self.directions == "forward" else 2

    @property
    def output_size(self) -> int:
        return self.hidden_size * (2 if self.directions == "joined" else 1)

    @property
    def state_size(self) -> int:
        """Width of all final states side by side: each layer's h, then its c."""
        return self.layers * STATES[self.cell] * self.output_size

    @property
    def source_format(self) -> SourceFormat:
        return SourceFormat(self.vocab_size, self.prefix_ids, self.suffix_ids, self.reverse)

    def prepare(self, ids: Sequence[int]) -> tuple[int, ...]:
        return self.source_format.prepare(ids)


@dataclass(frozen=True)
class DecoderConfig:
    """The architecture of a recurrent decoder.

    `attend` places attention before the cells, between two cells in the first layer, or after the
    cells. `feed` is what the next step reads beside the embedding (input feeding). The readout is a
    layer between the cells and the output layer.
    """

    vocab_size: int
    embedding_size: int
    hidden_size: int
    cell: Cell = "gru"
    layers: int = 1
    memory_size: int = 0
    score: Score = "none"
    attention_size: int = 0
    project_keys: bool = True
    attend: Literal["before", "between", "after"] = "after"
    feed: Literal["none", "context", "readout"] = "none"
    readout: Literal["none", "linear", "tanh", "maxout"] = "none"
    readout_size: int = 0
    readout_context: bool = False
    readout_embedding: bool = False
    layer_norm: bool = False

    def __post_init__(self) -> None:
        check_fields(self, ModelError)
        _require_positive(self, "vocab_size", "embedding_size", "hidden_size", "layers")
        uses_memory = self.attend != "after" or self.feed == "context" or self.readout_context
        _require(
            self.memory_size > 0 if uses_memory else self.memory_size == 0,
            "memory_size must be set exactly when a cell or the readout takes the context",
        )
        _require(uses_memory or self.score == "none", "attention needs a memory_size")
        if self.score == "additive":
            _require_positive(self, "attention_size")
        if self.score != "none" and not self.project_keys:
            _require(self.key_size == self.memory_size, "unprojected keys must fit the query")
        if self.readout != "none":
            _require_positive(self, "readout_size")
        _require(self.feed != "readout" or self.readout != "none", "there is no readout to feed")
        is_conditional = (self.attend, self.score, self.feed) == ("between", "additive", "none")
        _require(
            not self.layer_norm
            or (is_conditional and self.project_keys and self.readout != "none"),
            "layer_norm needs the conditional decoder: additive attention between two cells, with "
            "projected keys, a readout and no feed",
        )

    @property
    def key_size(self) -> int:
        return self.attention_size if self.score == "additive" else self.hidden_size

    @property
    def state_size(self) -> int:
        """Width of all states side by side: each layer's h, then its c."""
        return self.layers * STATES[self.cell] * self.hidden_size

    @property
    def cell_inputs(self) -> dict[str, int]:
        """The parts of the first cell's input, in order, with their widths."""
        parts = {"embedding": self.embedding_size}
        if self.attend == "before":
            parts["context"] = self.memory_size
        if self.feed != "none":
            parts["fed"] = self.memory_size if self.feed == "context" else self.readout_size
        return parts

    @property
    def readout_inputs(self) -> dict[str, int]:
        """The parts of the readout's input, in order, with their widths."""
        parts = {"state": self.hidden_size}
        if self.readout_context:
            parts["context"] = self.memory_size
        if self.readout_embedding:
            parts["embedding"] = self.embedding_size
        return parts

    @property
    def readout_units(self) -> int:
        """Width of the readout before its activation; maxout pools neighbouring pairs."""
        return self.readout_size * (2 if self.readout == "maxout" else 1)

    @property
    def feature_size(self) -> int:
        """Width of the output layer's input."""
        return sum(self.readout_inputs.values()) if self.readout == "none" else self.readout_size


@dataclass(frozen=True)
class ImageConfig:
    """A frozen network of transformers, which gives one vector and then `grid`² more."""

    network: str
    size: int
    grid: int

    def __post_init__(self) -> None:
        check_fields(self, ModelError)
        _require(32 <= self.size <= 2048, "an image's size must be from 32 to 2,048")
        _require(0 <= self.grid <= 32, "grid must be from 0 to 32")


@dataclass(frozen=True)
class AudioConfig:
    """Log-mel frames of 10 ms, taken `stride` at a time by a two-way GRU.

    At a `ctc_weight` of 0 there is no CTC head, and at 1 the decoder is not used.
    """

    top_hz: int
    hidden_size: int
    layers: int
    ctc_weight: float
    mels: int = 40
    stride: int = 4

    def __post_init__(self) -> None:
        check_fields(self, ModelError)
        _require_positive(self, "top_hz", "hidden_size", "layers", "mels", "stride")
        _require(0 <= self.ctc_weight <= 1, "ctc_weight must be from 0 to 1")

    @property
    def output_size(self) -> int:
        return 2 * self.hidden_size


@dataclass(frozen=True)
class ModelConfig:
    """A whole model: its decoder, encoder, start state, tied weights and special ids.

    The start state is zeros, the encoder's last states or the mean of its outputs. `bridge` is the
    activation of the linear layer that maps those to the decoder's state, if there is one.
    """

    decoder: DecoderConfig
    encoder: EncoderConfig | None = None
    start: Literal["zeros", "last", "mean"] = "zeros"
    bridge: Literal["none", "linear", "tanh", "relu"] = "none"
    tied: Literal["none", "output", "all"] = "none"
    eos_id: int = 3
    bos_id: int | None = 2
    pad_id: int | None = 1
    length_factor: float = USUAL_LENGTH_FACTOR
    banned_id: int | None = None
    single_sentences: bool = False
    language: str | None = None
    image: ImageConfig | None = None
    audio: AudioConfig | None = None

    def __post_init__(self) -> None:
        check_fields(self, ModelError)
        decoder, encoder = self.decoder, self.encoder
        for name in ("eos_id", "bos_id", "pad_id", "banned_id"):
            token = getattr(self, name)
            _require(
                token is None or 0 <= token < decoder.vocab_size,
                f"{name} {token} is not in the target vocabulary",
            )
        _require(0 < self.length_factor <= 100, "length_factor must be above 0 and at most 100")
        if encoder and decoder.memory_size:
            _require(encoder.output_size == decoder.memory_size, "memory_size must fit the encoder")
        encoders = sum(map(bool, (encoder, self.image, self.audio)))
        _require(encoders <= 1, "a model reads only one of text, images and audio")
        if self.audio:
            _require(
                self.audio.output_size == decoder.memory_size, "memory_size must fit the audio"
            )
            _require(self.pad_id is not None, "CTC's blank is pad_id, which is missing")
        _require(self.start != "last" or encoder, "start 'last' needs an encoder")
        _require(self.start != "mean" or self.summary_size, "start 'mean' needs a memory")
        _require(self.start != "zeros" or self.bridge == "none", "start 'zeros' takes no bridge")
        if self.start != "zeros" and self.bridge == "none":
            wanted = decoder.state_size if self.start == "last" else decoder.hidden_size
            _require(self.summary_size == wanted, "the start state needs a bridge to fit")
        if self.tied != "none":
            _require(decoder.feature_size == decoder.embedding_size, "tied layers differ in size")
        if self.tied == "all":
            _require(
                encoder
                and encoder.vocab_size == decoder.vocab_size
                and encoder.embedding_size == decoder.embedding_size,
                "tied embeddings differ in size",
            )

    @property
    def memory_size(self) -> int:
        return self.encoder.output_size if self.encoder else self.decoder.memory_size

    @property
    def summary_size(self) -> int:
        """Width of the vector that the start state is made from."""
        if self.encoder and self.start == "last":
            return self.encoder.state_size
        return self.memory_size

    @property
    def banned_ids(self) -> list[int]:
        """Tokens that search never produces."""
        tokens = dict.fromkeys((self.pad_id, self.bos_id, self.banned_id))
        return [token for token in tokens if token is not None and token != self.eos_id]

    def length_limit(self, source_length: int) -> int:
        return length_limit(self.length_factor, source_length)
