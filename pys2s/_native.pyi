"""See csrc/bindings. A matrix is a numpy array, a torch tensor, or a pair of one and its index."""

from collections.abc import Callable, Sequence
from typing import Any

LOGIT_TILE: int
PRODUCT_ROWS: int

class Capacity:
    def __init__(
        self, sentences: int, source_tokens: int, longest_source: int, steps: int, attention: int, /
    ) -> None: ...

class Rules:
    def __init__(
        self,
        beam_size: int,
        num_hypotheses: int,
        first_token: int,
        eos: int,
        banned: list[int],
        source_vocabulary: int,
        target_vocabulary: int,
        forced: bool,
        distinct_parents: bool,
    ) -> None: ...

class Batch:
    beam_size: int
    source_tokens: int
    def __init__(
        self, capacity: Capacity, rules: Rules, allocate: Callable[[str, int, bool], Any], /
    ) -> None: ...
    def load(self, sources: list[Any], targets: list[Any], length_penalty: float, /) -> None: ...
    def results(self) -> list[tuple[Any, ...]]: ...
    def attention_offsets(self, sentence: int, hypothesis: int, /) -> list[int]: ...

class Op: ...

class PackedWeights:
    def __init__(self, isa: str, weights: Any, int8: bool, bias: Any = None) -> None: ...
    def error(self, largest: float, squared_norm: float, /) -> float: ...

class Team:
    def __init__(self, helpers: int, /) -> None: ...

class Program:
    def __init__(
        self, isa: str, batch: Batch, prologue: list[Op], even: list[Op], odd: list[Op], /
    ) -> None: ...
    def run(self, restart: bool, team: Team | None, /) -> bool: ...

def instruction_sets() -> list[str]: ...
def run(isa: str, ops: Sequence[Op], repeats: int = 1) -> None: ...
def start(batch: Batch) -> Op: ...
def product(count: Any, out: Any, input: Any, weights: Any, groups: int = 1) -> Op: ...
def split(count: Any, out: Any, input: Any) -> Op: ...
def combine(count: Any, out: Any, terms: list[Any], activation: str = "none") -> Op: ...
def cell(
    count: Any, kind: str, h: Any, c: Any, input: list[Any], hidden: list[Any], carried: Any
) -> Op: ...
def recurrence(
    batch: Batch,
    kind: str,
    directions: int,
    outputs: Any,
    h: Any,
    c: Any,
    input: Any,
    input_bias: Any,
    hidden: Any,
    hidden_bias: Any,
) -> Op: ...
def attend(
    batch: Batch,
    parity: int,
    score: str,
    out: Any,
    values: Any,
    query: list[Any] = ...,
    keys: Any = None,
    energy: Any = None,
    addends: list[Any] = ...,
    activation: str = "none",
    weights: Any = None,
) -> Op: ...
def select(batch: Batch, parity: int, logits: Any, bias: Any, tiles: Any) -> Op: ...
def linear(count: Any, out: Any, input: Any, weights: PackedWeights) -> Op: ...
def encoder_layer(recurrence: Op, weights: list[PackedWeights]) -> Op: ...
def output(batch: Batch, parity: int, features: Any, weights: PackedWeights, exact: Any) -> Op: ...
