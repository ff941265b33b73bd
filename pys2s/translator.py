"""`Translator`: the Python interface for translating and scoring."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Union, Unpack, overload

from pys2s.arguments import Array
from pys2s.devices.hardware import thread_count
from pys2s.devices.selection import open_backends
from pys2s.engine.engine import ModelEngine
from pys2s.errors import InputError
from pys2s.model.ensemble import Ensemble
from pys2s.model.folder import Model
from pys2s.model.pretrained import PretrainedModel
from pys2s.options import DecodingKeywords, DecodingOptions, parse_options
from pys2s.pipeline import inputs
from pys2s.pipeline.call import Call, Sources
from pys2s.pipeline.serving import Server
from pys2s.pipeline.stream import translate_all, translate_windows
from pys2s.pipeline.text import TextCall
from pys2s.results import GeneratedToken, Hypothesis, Translation, checked

if TYPE_CHECKING:
    from torch.nn import Module

# The module is a `pys2s.nn.Seq2Seq`, or a model that transformers has loaded.
ModelLike = Union[str, os.PathLike[str], "Module", Model, PretrainedModel]
# Text, or a list of tokens or of ids.
Sentence = str | Sequence[str] | Sequence[int] | Array
Sentences = Iterable[Sentence] | Array
OnError = Literal["stop", "skip"]


class Translator:
    """Runs a model: a folder, a Hub id, a `Seq2Seq`, or one that transformers has loaded.

    A list of them is an ensemble, and the default is the bundled French-to-English model. `lm` is a
    language model to fuse with it. `revision` pins a branch, tag or commit of a Hub id.

    Every method takes the options of docs/options.md as keywords, and may be called from several
    threads at once.
    """

    def __init__(
        self,
        model: ModelLike | Sequence[ModelLike] | None = None,
        device: str = "cpu",
        compute_type: str = "default",
        threads: int | None = None,
        lm: ModelLike | None = None,
        revision: str | None = None,
    ) -> None:
        self._arguments = (str(device), compute_type, threads)
        self.threads = thread_count(threads)
        self.models = Ensemble.open(model, lm, revision)
        self.model = self.models.first
        backends = open_backends(str(device), compute_type, self.threads)
        self.engine = ModelEngine(self.models, backends)
        self._server = Server(self.engine.workers)
        self._last_opened: tuple[DecodingOptions, TextCall] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Translator, (self.models.members, *self._arguments, self.models.lm)

    @property
    def description(self) -> str:
        """The compute type and the device."""
        return ", ".join(backend.description for backend in self.engine.backends)

    @overload
    def translate(self, text: str, **options: Unpack[DecodingKeywords]) -> Translation: ...  # type: ignore[overload-overlap]

    @overload
    def translate(
        self, text: Iterable[str], **options: Unpack[DecodingKeywords]
    ) -> list[Translation]: ...

    def translate(
        self, text: str | Iterable[str], **options: Unpack[DecodingKeywords]
    ) -> Translation | list[Translation]:
        """Translates one line, or a list of them. Threads that each send one line share batches."""
        if not isinstance(text, str):
            return translate_all(self.open_text(parse_options(**options)), text)
        return (
            self._own_server()
            .translate(text, parse_options(**options), self._open_single)
            .checked(0)
        )

    async def translate_async(self, text: str, **options: Unpack[DecodingKeywords]) -> Translation:
        """Translates one line without blocking the event loop. Tasks share batches."""
        import asyncio  # already loaded for such a caller, and slow to load for any other

        answer = self._own_server().submit(text, parse_options(**options), self._open_single)
        return (await asyncio.wrap_future(answer)).checked(0)

    def translate_iterable(
        self, lines: Iterable[str], on_error: OnError = "stop", **options: Unpack[DecodingKeywords]
    ) -> Iterator[Translation]:
        """Translates lazily and in order, reading at most two windows of lines ahead.

        A line that cannot be translated raises in its turn, or with `on_error="skip"` gives an
        empty result with an `error`.
        """
        if on_error not in ("stop", "skip"):
            raise InputError(f"on_error must be stop or skip, not {on_error!r}")
        source, call = inputs.iterate(lines), self.open_text(parse_options(**options))
        if isinstance(lines, Sequence):
            call.check_count(len(lines))
        results = itertools.chain.from_iterable(translate_windows(call, source))
        if on_error == "skip":
            return results
        return (result.checked(index) for index, result in enumerate(results))

    def generate_tokens(
        self, text: str, **options: Unpack[DecodingKeywords]
    ) -> Iterator[GeneratedToken]:
        """Yields one line's greedy or sampled tokens as they are chosen."""
        if options.get("beam_size") is None:
            options["beam_size"] = 1
        settings = parse_options(**options)
        widths = {settings.beam_size, settings.num_hypotheses, settings.patience}
        if widths != {1} or settings.needs_attention:
            raise InputError("generate_tokens follows a single hypothesis, and keeps no attention")
        return self._open_single(settings).generate(text)

    def translate_batch(
        self,
        batch: Iterable[Sequence[str] | Sequence[int] | Array] | Array,
        lengths: Iterable[int] | Array | None = None,
        **options: Unpack[DecodingKeywords],
    ) -> list[Translation]:
        """Translates lists of tokens or of ids. The model adds its own special tokens.

        For a padded batch, `lengths` has each sentence's own length. Without it, padding at the end
        is ignored if the model shows which id pads its sources.
        """
        call, sentences = self._open(parse_options(**options)), list(inputs.iterate(batch))
        if lengths is None:
            sentences = self._without_padding(sentences)
        else:
            sentences = inputs.cut_to_lengths(sentences, lengths)
        ids = inputs.encode_tokens(sentences, self.model.source_tokenizer, call.encoder.vocab_size)
        sources = Sources(ids, call.constraints(len(ids), ids), sentences)
        return checked(call.translate(sources, wait=True)())

    def decode(
        self,
        memory: Array | None,
        state: Array | tuple[Array, Array] | None = None,
        mask: Array | None = None,
        **options: Unpack[DecodingKeywords],
    ) -> list[Translation]:
        """Decodes from your own encoder's output, in numpy or torch.

        `memory` is [batch, time, width], or None for a model that takes none. `mask` is
        [batch, time], true where the memory is real. `state` is the decoder's start state as
        PyTorch's RNNs take it: [layers, batch, hidden], or (h, c).
        """
        return self._open(parse_options(**options)).decode(memory, state, mask)

    @overload
    def score(  # type: ignore[overload-overlap]
        self, sources: str | None, targets: str, **options: Unpack[DecodingKeywords]
    ) -> Hypothesis: ...

    @overload
    def score(
        self, sources: Sentences | None, targets: Sentences, **options: Unpack[DecodingKeywords]
    ) -> list[Hypothesis]: ...

    def score(
        self, sources: Sentences | None, targets: Sentences, **options: Unpack[DecodingKeywords]
    ) -> Hypothesis | list[Hypothesis]:
        """Returns the `Hypothesis` that each target would be, given its source.

        A sentence is text, or a list of tokens or ids. Text targets get EOS; lists are taken as
        they are. Two strings give one result. A model without an encoder takes `None` as sources.
        """
        if sources is not None and isinstance(sources, str) != isinstance(targets, str):
            raise InputError("sources and targets must both be lists, or both be strings")
        if isinstance(targets, str):
            source_list = [sources] if isinstance(sources, str) else None
            return self.score(source_list, [targets], **options)[0]
        call, model, config = self._open(parse_options(**options)), self.model, self.model.config
        pad_id = None if config.pad_id == model.eos_id else config.pad_id
        targets = inputs.without_padding(list(inputs.iterate(targets)), pad_id, lists_too=False)
        forced = inputs.encode_any(
            targets,
            model.target_tokenizer,
            config.decoder.vocab_size,
            [model.eos_id],
            self.threads,
        )
        if sources is None and not config.encoder:
            return call.score(None, forced)
        sources = self._without_padding(list(inputs.iterate(sources)))
        ids = inputs.encode_any(
            sources, call.conventions.source_tokenizer, call.encoder.vocab_size, [], self.threads
        )
        if len(ids) != len(forced):
            raise InputError(f"there are {len(ids)} sources, but {len(forced)} targets")
        return call.score(ids, forced)

    def open_text(self, options: DecodingOptions) -> TextCall:
        """Returns the object that translates windows of lines, for jobs on whole files."""
        # A caller that sends one line at a time repeats its options. Sampling needs a new seed.
        last = self._last_opened
        if not last or last[0] is not options or options.sampling:
            last = self._last_opened = options, TextCall(self._open(options))
        return last[1]

    def _without_padding(self, sources: list[Any]) -> list[Any]:
        # Only a tokenizer can promise that the padding's id is never a word, so without one a list
        # is taken as it is.
        lists_too = self.model.source_tokenizer is not None
        return inputs.without_padding(sources, self.model.source_pad_id, lists_too)

    def _open(self, options: DecodingOptions) -> Call:
        return Call(self.engine, options, self.threads)

    def _open_single(self, options: DecodingOptions) -> TextCall:
        call = self.open_text(options)
        call.check_count(1)
        return call

    def _own_server(self) -> Server:
        if self._server.pid != os.getpid():
            self._server = Server(self.engine.workers)
        return self._server
