"""See csrc/bindings. A matrix is a numpy array, a torch tensor, or a pair of one and its index."""

from collections.abc import Callable, Sequence
from typing import Any

BIAS_PADDING: int
LARGEST_BUFFERED_HEAD: int
LOGIT_TILE: int
INT_LAYOUT: dict[str, int]
SMALL_MATMUL_ROWS: int

class Capacity:
    def __init__(
        self,
        sentences: int,
        source_tokens: int,
        longest_source: int,
        steps: int,
        attention: int,
        longest_limit: int,
        phrase_ints: int,
        /,
    ) -> None: ...

class Rules:
    def __init__(
        self,
        beam_size: int,
        num_hypotheses: int,
        patience: int,
        first_token: int,
        eos: Sequence[int],
        banned: Sequence[int],
        source_vocabulary: int,
        target_vocabulary: int,
        distinct_parents: bool,
        edits: bool = False,
        phrases: bool = False,
        coverage: bool = False,
        sampling: bool = False,
    ) -> None: ...

class Settings:
    def __init__(
        self,
        length_penalty: float = 1,
        min_length: int = 1,
        stopping: str = "usual",
        repetition_penalty: float = 1,
        coverage_penalty: float = 0,
        no_repeat_ngram_size: int = 0,
        temperature: float = 1,
        top_p: float = 1,
        top_k: int = 0,
        phrase_length_penalty: float = 0,
        counts_prompt: bool = False,
        forces_eos: bool = False,
    ) -> None: ...

class Batch:
    @property
    def beam_size(self) -> int: ...
    @property
    def sampling(self) -> bool: ...
    @property
    def source_tokens(self) -> int: ...
    def __init__(
        self, capacity: Capacity, rules: Rules, allocate: Callable[[str, int, bool], Any], /
    ) -> None: ...
    def load(
        self,
        sources: list[Any],
        limits: list[int],
        constraints: list[Any] = ...,
        suppressed: Sequence[Sequence[int]] = ...,
        settings: Settings = ...,
    ) -> None: ...
    def results(self) -> list[tuple[Any, ...]]: ...
    def beams(self, sentence: int, hypothesis: int, /) -> list[int]: ...
    def attention_offsets(self, sentence: int, hypothesis: int, /) -> list[int]: ...

class Op: ...

class PackedWeights:
    def __init__(
        self,
        isa: str,
        weights: Any,
        format: str,
        bias: Any = None,
        fallback: Callable[[], PackedWeights] | None = None,
        relative_error: bool = False,
        of_transformer: bool = False,
    ) -> None: ...

class KeyValues:
    def __init__(self, heads: int, head_size: int, int16: bool) -> None: ...
    @property
    def token_bytes(self) -> int: ...

class ThreadPool:
    def __init__(self, helpers: int, parallel: int = 0) -> None: ...

class Runner:
    def __init__(self, isa: str, /) -> None: ...
    def run(self, ops: Sequence[Op], pool: ThreadPool | None = None, repeats: int = 1) -> None: ...

class Program:
    def __init__(
        self,
        isa: str,
        batch: Batch,
        once_a_batch: list[Op],
        even: list[Op],
        odd: list[Op],
        error_magnification: float,
        /,
    ) -> None: ...
    def restart(self, timed: bool, /) -> None: ...
    def run(self, pool: ThreadPool | None, stepwise: bool = False) -> bool: ...
    def seconds(self) -> list[float]: ...
    def row_counts(self) -> dict[str, int]: ...

class TrainingMatmul:
    def __init__(self, isa: str, int16: bool, /) -> None: ...
    def pack(
        self, matrix: Any, by_columns: bool, bias: Any, pool: ThreadPool | None, /
    ) -> None: ...
    def multiply(self, out: Any, input: Any, adds: bool, pool: ThreadPool | None, /) -> None: ...
    def multiply_columns(
        self, out: Any, input: Any, sums: Any, adds: bool, pool: ThreadPool | None, /
    ) -> None: ...

class Ngrams:
    def read_lines(self, lines: Sequence[str], first_number: int, /) -> None: ...
    def finish(self) -> None: ...
    def score(self, words: Sequence[str], /) -> float: ...
    def spells_any(self, letters: bytes, /) -> bool: ...

class Labels:
    def __init__(self, texts: Sequence[bytes], /) -> None: ...

class WordScorer:
    def __init__(
        self,
        labels: Labels,
        lm: Ngrams | None,
        hot: Sequence[str],
        lm_weight: float,
        word_bonus: float,
        hot_weight: float,
        /,
    ) -> None: ...

class PhraseSearch:
    def __init__(
        self, lm: Ngrams, tokens: Sequence[str], sources: Any, targets: Any, features: Any, /
    ) -> None: ...
    def translate(
        self, sources: Sequence[Sequence[int]], weights: Sequence[float], beam: int, threads: int, /
    ) -> list[tuple[list[int], float]]: ...

def search_ctc(
    clips: list[Any],
    blank: int,
    beam: int,
    wanted: int,
    cut: float,
    labels: Labels | None,
    word_scorer: WordScorer | None,
    threads: int,
    /,
) -> list[Any]: ...
def has_fast_int16(isa: str, /) -> bool: ...
def cross_entropy(
    isa: str, logits: Any, targets: Any, smoothing: float, pool: ThreadPool | None, /
) -> float: ...
def keep_freed_memory() -> None: ...
def instruction_sets() -> list[str]: ...
def start(batch: Batch) -> Op: ...
def small_matmul(count: Any, out: Any, input: Any, weights: Any, groups: int = 1) -> Op: ...
def split(count: Any, out: Any, input: Any) -> Op: ...
def add(
    count: Any, out: Any, terms: list[Any], activation: str = "none", gate: Any = None
) -> Op: ...
def cell(
    count: Any, kind: str, h: Any, c: Any, input: list[Any], hidden: list[Any], previous: Any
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
def attend_grid(
    shape: tuple[int, int, int],
    score: str,
    out: Any,
    values: Any,
    query: list[Any],
    keys: Any,
    energy: Any,
    bias: Any,
    weights: Any,
) -> Op: ...
def attend_backward(
    forward: Op, d_out: Any, d_scores: Any, d_query: Any, d_keys: Any, d_values: Any, d_energy: Any
) -> Op: ...
def cell_backward(
    forward: Op, d_h: list[Any], d_c: Any, d_input: Any, d_hidden: Any, d_previous: Any
) -> Op: ...
def normalize(
    count: Any,
    values: Any,
    gain: Any,
    groups: int = 1,
    input: list[Any] = ...,
    bias: Any = None,
    epsilon: float = ...,
    centres: bool = True,
    sum: Any = None,
    unrounded: Any = None,
) -> Op: ...
def embed(
    batch: Batch,
    parity: int,
    of_source: bool,
    out: Any,
    tokens: Any,
    positions: Any,
    scale: float,
    unplaced_token: int,
) -> Op: ...
def multi_head(
    batch: Batch,
    parity: int,
    kind: str,
    stored: KeyValues,
    out: Any = None,
    query: list[Any] = ...,
    keys: list[Any] = ...,
    values: list[Any] = ...,
    scale: float = 1,
    bias: Any = None,
    weights: Any = None,
) -> Op: ...
def buffered_multi_head(
    batch: Batch,
    parity: int,
    kind: str,
    heads: int,
    head_size: int,
    out: Any,
    query: list[Any],
    keys: list[Any],
    values: list[Any],
    scale: float,
    bias: Any = None,
    weights: Any = None,
    cache: Any = None,
    ancestors: list[Any] = ...,
) -> Op: ...
def packed_matmul(
    count: Any, out: Any, input: Any, weights: PackedWeights, repeats: int = 1
) -> Op: ...
def expression(
    count: Any,
    sizes: Sequence[int],
    out: Any,
    operands: Sequence[Any],
    instructions: Sequence[Any],
    reduction: str = "none",
    reduced_loop: int = 3,
) -> Op: ...
def indexing(
    count: Any,
    kind: str,
    groups: int,
    block: int,
    out: Any,
    table: Any,
    indices: Any,
    updates: Any = None,
) -> Op: ...
def checksum(bytes: Any) -> int: ...
def keep_attention(batch: Batch, parity: int, attention: Any, weights: Any) -> Op: ...
def encoder_layer(recurrence: Op, weights: list[PackedWeights], gain: Any = None) -> Op: ...
def edit(
    batch: Batch,
    parity: int,
    weights: Any = None,
    attention: Any = None,
    continues_word: Any = None,
) -> Op: ...
def blend(
    count: Any, kind: str, out: Any, base: Any, logits: Any, bias: Any, weight: float
) -> Op: ...
def select(
    batch: Batch,
    parity: int,
    logits: Any,
    bias: Any = None,
    tiles: Any = None,
    normalise: bool = True,
    own: Any = None,
    weights: Any = None,
) -> Op: ...
def top_k(
    logits: Any,
    bias: Any,
    tiles: Any,
    vocabulary: int,
    normalise: bool,
    totals: Any,
    sentences: int,
    beams: int,
    wanted: int,
    best: Any,
) -> Op: ...
def arrange(
    batch: Batch,
    parity: int,
    drops_finished: bool,
    slots: Any,
    place: Any,
    old_place: Any,
    tokens: Any,
    parents: Any,
    summary: Any,
    report: Any,
) -> Op: ...
def output(
    batch: Batch, parity: int, heads: Sequence[tuple[Any, PackedWeights, Any, str, float]]
) -> Op: ...
