"""Transcribes speech with a CTC head, an attention decoder, or both."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Unpack, overload

import numpy as np
import torch

from pys2s.arguments import Array, File
from pys2s.ctc.search import ctc_beam_search
from pys2s.errors import InputError, ModelError
from pys2s.model.folder import Model
from pys2s.nn.layers import PLAIN, Memory
from pys2s.nn.seq2seq import Encoded, Seq2Seq, pad
from pys2s.options import MAX_SOURCE_LENGTH, DecodingKeywords
from pys2s.precision import real_float32
from pys2s.results import Hypothesis, Translation
from pys2s.tasks.speech.audio import FRAME_SECONDS, log_mels, read_clip
from pys2s.tasks.speech.native_layers import NativeLayers
from pys2s.text.ngrams import NgramModel
from pys2s.translator import ModelLike, Translator

Head = Literal["ctc", "attention", "both"]
# A sound file, or samples and their rate.
ClipLike = File | tuple[Array, int]

_BATCH_FRAMES = 20_000
_CLIPS_AT_A_TIME = 256


class TranscriptionKeywords(DecodingKeywords, total=False):
    """The attention decoder's options, and the further ones of `ctc_beam_search`."""

    min_probability: float | None
    lm: NgramModel | File | None
    word_bonus: float | None
    hot_words: Sequence[str] | None
    hot_word_weight: float


class Transcriber:
    """Transcribes clips, which are files or tuples of samples and rate.

    Takes the arguments of `Translator`.
    """

    def __init__(
        self,
        model: ModelLike | Sequence[ModelLike],
        device: str = "cpu",
        compute_type: str = "default",
        threads: int | None = None,
        lm: ModelLike | None = None,
    ) -> None:
        self.translator = Translator(model, device, compute_type, threads, lm)
        opened = self.translator.model
        if not isinstance(opened, Model) or not opened.config.audio or not opened.target_tokenizer:
            raise ModelError("this model does not transcribe speech: see train-speech")
        if self.translator.models.members[1:] or self.translator.models.lm:
            raise InputError("speech takes no ensemble or lm model; CTC takes an ARPA file")
        self._audio, self._tokenizer = opened.config.audio, opened.target_tokenizer
        self._module = Seq2Seq.from_model(opened).to(device.split(",")[0])
        self._layers = NativeLayers(self._module.listener.rnn) if device == "cpu" else PLAIN
        # What one of a hypothesis's `timestamps` counts.
        self.step_seconds = self._audio.stride * FRAME_SECONDS
        space = " " if self._tokenizer.kind == "whitespace" else ""
        self._labels = [space + token for token in self._tokenizer.tokens]

    @overload
    def transcribe(  # type: ignore[overload-overlap]
        self, clips: ClipLike, head: Head | None = None, **options: Unpack[TranscriptionKeywords]
    ) -> Translation: ...

    @overload
    def transcribe(
        self,
        clips: Iterable[ClipLike],
        head: Head | None = None,
        **options: Unpack[TranscriptionKeywords],
    ) -> list[Translation]: ...

    def transcribe(
        self,
        clips: ClipLike | Iterable[ClipLike],
        head: Head | None = None,
        **options: Unpack[TranscriptionKeywords],
    ) -> Translation | list[Translation]:
        """Returns a `Translation` for a clip, or a list of them for a list.

        By default, `head` is all that the model has. With attention alone, `options` are
        `Translator`'s; otherwise they are those of `ctc_beam_search`.
        """
        if isinstance(clips, str | os.PathLike | tuple):
            return self.transcribe([clips], head, **options)[0]
        clips, results = list(clips), []
        for first in range(0, len(clips), _CLIPS_AT_A_TIME):
            some = clips[first : first + _CLIPS_AT_A_TIME]
            results += self.decode(
                [log_mels(read_clip(each), self._audio) for each in some], head, **options
            )
        return results

    @torch.no_grad()
    @real_float32()
    def decode(
        self,
        features: Sequence[np.ndarray],
        head: Head | None = None,
        **options: Unpack[TranscriptionKeywords],
    ) -> list[Translation]:
        """Returns transcripts for features that `log_mels` computed."""
        head = self._choose_head(head)
        results = [
            Translation.of([dataclasses.replace(Hypothesis.empty(), timestamps=[])])
            for _ in features
        ]
        for batch in _batches(features):
            encoded = self._module.encode([features[i] for i in batch], self._layers)
            assert encoded[0]
            if head == "attention":
                found = self._decode_attention(encoded[0], dict(options))
            else:
                found = self._decode_ctc(encoded[0], encoded, head == "both", dict(options))
            for i, result in zip(batch, found, strict=True):
                results[i] = result
        return results

    def _choose_head(self, requested: Head | None) -> Head:
        """Returns the head to decode with, and refuses one that the model lacks."""
        allowed: tuple[Head, ...]
        if self._audio.ctc_weight == 1:
            allowed = ("ctc",)
        elif self._audio.ctc_weight == 0:
            allowed = ("attention",)
        else:
            allowed = ("both", "ctc", "attention")
        default = allowed[0]
        if requested is None:
            return default
        if requested not in allowed:
            raise InputError(f"head cannot be {requested!r}: this model has {default}")
        return requested

    def _decode_attention(self, memory: Memory, options: dict[str, Any]) -> list[Translation]:
        if memory.values.size(1) > MAX_SOURCE_LENGTH:
            raise InputError(
                f"attention takes at most {MAX_SOURCE_LENGTH * self.step_seconds:.0f} s"
            )
        return self.translator.decode(memory.values, None, ~memory.padding[:, 0], **options)

    def _decode_ctc(
        self, memory: Memory, encoded: Encoded, rescored: bool, options: dict[str, Any]
    ) -> list[Translation]:
        """Decodes with CTC; if `rescored`, the attention decoder then reranks the whole beam."""
        mask = ~memory.padding[:, 0]
        beam = options.get("beam_size", 8)
        wanted = options.get("num_hypotheses", 1)
        log_probs = self._module.listener.log_probs(memory.values, mask)
        found = ctc_beam_search(
            log_probs,
            mask.sum(1),
            self._module.config.pad_id or 0,
            labels=self._labels,
            threads=self.translator.threads,
            **options | {"beam_size": beam, "num_hypotheses": beam if rescored else wanted},
        )
        if rescored:
            found = self._rescore(encoded, found)
        return [
            Translation.of(
                [
                    dataclasses.replace(each, text=self._tokenizer.decode([each.ids])[0])
                    for each in best[:wanted]
                ]
            )
            for best in found
        ]

    def _rescore(self, encoded: Encoded, found: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        """Mixes the decoder's log-probability into each score, as in training."""
        memory, state = encoded
        module = self._module
        width = max(map(len, found))
        # A clip with fewer hypotheses repeats its last, so that all have equally many rows.
        rows = [
            [*best[min(i, len(best) - 1)].ids, module.config.eos_id]
            for best in found
            for i in range(width)
        ]
        targets, lengths = (each.to(state[0].device) for each in pad(rows))
        state = [part.repeat_interleave(width, 0) for part in state]
        logits = module((memory, state), targets, self._layers)
        sums = logits.log_softmax(2).gather(2, targets[:, :, None])[:, :, 0].cumsum(1)
        scores = sums.gather(1, lengths[:, None] - 1).view(-1, width).tolist()
        for best, decoder_scores in zip(found, scores, strict=True):
            for hypothesis, score in zip(best, decoder_scores, strict=False):
                hypothesis.score += (1 - self._audio.ctc_weight) * (score - hypothesis.log_prob)
        return [sorted(best, key=lambda hypothesis: -hypothesis.score) for best in found]


def _batches(features: Sequence[np.ndarray]) -> Iterator[list[int]]:
    """Yields batches of indices of similarly long clips, leaving out silent ones."""
    order = sorted(
        (i for i, each in enumerate(features) if len(each)), key=lambda i: -len(features[i])
    )
    while order:
        count = max(1, _BATCH_FRAMES // len(features[order[0]]))
        yield order[:count]
        order = order[count:]
