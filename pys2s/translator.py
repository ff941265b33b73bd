"""The front door."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

from pys2s import sentences as convert
from pys2s.engine.devices import available_cpus, open_backend
from pys2s.engine.engine import Engine
from pys2s.engine.given import check_given
from pys2s.engine.plan import Mode
from pys2s.engine.workspace import Job
from pys2s.errors import InputError, ModelError, SentenceError
from pys2s.model.config import EncoderConfig
from pys2s.model.folder import BUNDLED_MODEL, Model
from pys2s.options import MAX_DECODING_LENGTH, MAX_SOURCE_LENGTH, DecodingOptions, parse_options
from pys2s.results import Translation

if TYPE_CHECKING:
    from pys2s.nn import Seq2Seq

Pending = Callable[[], list[Translation]]

_MOST_THREADS = 1024


class Translator:
    """Runs a model folder or a `Seq2Seq`; by default, the bundled French-to-English model.

    Every method takes the fields of `DecodingOptions` as keywords, and may be called from several
    threads at once.
    """

    def __init__(
        self,
        model: "str | os.PathLike[str] | Seq2Seq | Model | None" = None,
        device: str = "cpu",
        compute_type: str = "default",
        threads: int | None = None,
    ) -> None:
        if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
            raise InputError(f"threads must be from 1 to {_MOST_THREADS}, not {threads!r}")
        self._arguments = (str(device), compute_type, threads)
        self.threads = threads or available_cpus()
        backend = open_backend(str(device), compute_type, self.threads)
        self.model = _open_model(model)
        self._engine = Engine(self.model, backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return Translator, (self.model, *self._arguments)

    @property
    def description(self) -> str:
        """The compute type and the device."""
        return self._engine.backend.description

    @overload
    def translate(self, text: str, **options: Any) -> Translation: ...

    @overload
    def translate(self, text: Iterable[str], **options: Any) -> list[Translation]: ...

    def translate(
        self, text: str | Iterable[str], **options: Any
    ) -> Translation | list[Translation]:
        """Translates one sentence, or a list of them."""
        if isinstance(text, str):
            return self._submit_text([text], parse_options(**options), wait=True)()[0]
        return list(self.translate_iterable(text, **options))

    def translate_iterable(self, lines: Iterable[str], **options: Any) -> Iterator[Translation]:
        """Translates lazily and in order, reading at most two windows of lines ahead."""
        return self._stream(convert.iterate(lines), parse_options(**options))

    def translate_batch(
        self, batch: Iterable[Sequence[str] | Sequence[int]], **options: Any
    ) -> list[Translation]:
        """Translates lists of tokens or of ids. The model adds its own special tokens."""
        ids = convert.encode_tokens(
            list(convert.iterate(batch)), self.model.source_tokenizer, self._encoder.vocab_size
        )
        return self._submit_ids(ids, parse_options(**options), wait=True)()

    def decode(
        self, memory: Any, state: Any = None, mask: Any = None, **options: Any
    ) -> list[Translation]:
        """Decodes from your own encoder's output, in numpy or torch.

        `memory` is [batch, time, width], or None for a model that takes none. `mask` is
        [batch, time], true where the memory is real. `state` is the decoder's start state as
        PyTorch's RNNs take it: [layers, batch, hidden], or (h, c).
        """
        settings = parse_options(**options)
        if memory is None and settings.max_decoding_length is None:
            raise InputError("without a memory, pass max_decoding_length")
        given = check_given(self.model.config, memory, state, mask)
        lengths = given.mask.sum(1).tolist()
        convert.check_lengths(lengths, MAX_SOURCE_LENGTH)
        mode = self._mode(settings)._replace(from_text=False, given_state=state is not None)
        job = Job(mode, settings.length_penalty, lengths, self._limits(lengths, settings), given)
        translations = self._submit(job, settings, wait=True)()
        if settings.return_attention:
            for translation, real in zip(translations, given.mask, strict=True):
                convert.place_attention(translation, real, len(real))
        return translations

    def score(self, sources: Any, targets: Any, **options: Any) -> Any:
        """The `Hypothesis` that each target would be, given its source.

        A sentence is text, or a list of tokens or ids. Text targets get EOS; lists are taken as
        they are. Two strings give one result. A model without an encoder takes `None` as sources.
        """
        if sources is not None and isinstance(sources, str) != isinstance(targets, str):
            raise InputError("sources and targets must both be lists, or both be strings")
        if isinstance(targets, str):
            return self.score(sources if sources is None else [sources], [targets], **options)[0]
        settings, model = parse_options(**options), self.model
        forced = self._encode(
            targets, model.target_tokenizer, model.config.decoder.vocab_size, [model.config.eos_id]
        )
        convert.check_lengths(list(map(len, forced)), MAX_DECODING_LENGTH)
        mode = self._mode(settings)._replace(beam_size=1, num_hypotheses=1, forced=True)
        if sources is None and not model.config.encoder:
            check_given(model.config, None, None, None)
            job = Job(
                mode._replace(from_text=False), settings.length_penalty, [1] * len(forced), forced
            )
        else:
            ids = self._encode(sources, model.source_tokenizer, self._encoder.vocab_size, [])
            if len(ids) != len(forced):
                raise InputError(f"there are {len(ids)} sources, but {len(forced)} targets")
            job = Job(mode, settings.length_penalty, self._prepare(ids), forced)
            if () in job.sources:
                raise SentenceError(
                    job.sources.index(()), "is blank, and this model cannot encode that"
                )
        translations = self._submit_unless_empty(job, forced, settings, wait=True)()
        return [translation.hypotheses[0] for translation in translations]

    @property
    def _encoder(self) -> EncoderConfig:
        if not self.model.config.encoder:
            raise ModelError("this model has no text encoder: use decode, or score without sources")
        return self.model.config.encoder

    def _stream(self, lines: Iterator[str], settings: DecodingOptions) -> Iterator[Translation]:
        """Tokenises each window while the one before it decodes."""
        batch = self._engine.batch_size(settings.beam_size, settings.max_batch_size)
        size = max(batch, self._engine.backend.window(batch))
        pending: Pending = list
        for first in itertools.count(0, size):
            try:
                window = list(itertools.islice(lines, size))
                following = self._submit_text(window, settings, wait=len(window) < size)
            except Exception as error:
                yield from pending()
                if isinstance(error, SentenceError):
                    raise SentenceError(first + error.index, error.problem) from None
                raise
            yield from pending()
            pending = following
            if len(window) < size:
                break
        yield from pending()

    def _submit_text(self, lines: list[str], settings: DecodingOptions, wait: bool) -> Pending:
        return self._submit_ids(
            convert.encode_text(lines, self.model.source_tokenizer, self.threads), settings, wait
        )

    def _submit_ids(self, ids: list[list[int]], settings: DecodingOptions, wait: bool) -> Pending:
        job = Job(
            self._mode(settings),
            settings.length_penalty,
            self._prepare(ids),
            self._limits(list(map(len, ids)), settings),
        )
        return self._submit_unless_empty(job, ids, settings, wait)

    def _submit_unless_empty(
        self, job: Job, contents: list[list[int]], settings: DecodingOptions, wait: bool
    ) -> Pending:
        """A sentence without contents gets an empty hypothesis, and never reaches the engine."""
        if all(contents):
            return self._submit(job, settings, wait)
        pending = self._submit(
            job.select([i for i, ids in enumerate(contents) if ids]), settings, wait
        )

        def collect() -> list[Translation]:
            found = iter(pending())
            return [
                next(found) if ids else convert.empty_translation(job.mode.attention)
                for ids in contents
            ]

        return collect

    def _submit(self, job: Job, settings: DecodingOptions, wait: bool) -> Pending:
        def finish(results: list[Any]) -> list[Translation]:
            translations = convert.build_translations(results, self.model, self.threads)
            if job.mode.attention and job.mode.from_text and self._encoder.reverse:
                for translation in translations:
                    convert.unreverse_attention(translation, self._encoder)
            return translations

        return self._engine.submit(job, finish, settings.max_batch_size, wait)

    def _encode(
        self, sentences: Any, tokenizer: Any, vocab_size: int, text_suffix: list[int]
    ) -> list[list[int]]:
        sentences = list(convert.iterate(sentences))
        if sentences and isinstance(sentences[0], str):
            return [
                ids + text_suffix for ids in convert.encode_text(sentences, tokenizer, self.threads)
            ]
        return [list(ids) for ids in convert.encode_tokens(sentences, tokenizer, vocab_size)]

    def _prepare(self, ids: list[list[int]]) -> list[tuple[int, ...]]:
        convert.check_lengths(list(map(len, ids)), MAX_SOURCE_LENGTH)
        return list(map(self._encoder.prepare, ids))

    def _limits(self, lengths: list[int], settings: DecodingOptions) -> list[int]:
        if settings.max_decoding_length:
            return [settings.max_decoding_length] * len(lengths)
        limits = {
            length: min(self.model.config.length_limit(length), MAX_DECODING_LENGTH)
            for length in set(lengths)
        }
        return [limits[length] for length in lengths]

    def _mode(self, settings: DecodingOptions) -> Mode:
        if settings.return_attention and self.model.config.decoder.score == "none":
            raise InputError("this model has no attention to return")
        return Mode(settings.beam_size, settings.num_hypotheses, settings.return_attention)


def _open_model(model: Any) -> Model:
    if model is None or isinstance(model, str | os.PathLike):
        return Model.load(BUNDLED_MODEL if model is None else model)
    if isinstance(model, Model):
        return model
    if not hasattr(model, "to_model"):
        raise InputError(
            f"model must be a folder or a pys2s.nn.Seq2Seq, not {type(model).__name__}"
        )
    return model.to_model()
