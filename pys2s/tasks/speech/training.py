"""Trains a model on clips and their words."""

import dataclasses
import itertools
import random
from typing import Unpack

from pys2s.arguments import File, from_keywords
from pys2s.errors import InputError
from pys2s.extras import needs_extra
from pys2s.model.config import AudioConfig
from pys2s.model.folder import Model
from pys2s.model.presets import memory_config
from pys2s.nn.seq2seq import Seq2Seq
from pys2s.tasks.file_lists import make_examples, train_on_list
from pys2s.tasks.speech import audio
from pys2s.tasks.speech.transcriber import Transcriber
from pys2s.text.tokenizer import TokenizerKind
from pys2s.training import corpus
from pys2s.training.batches import Example
from pys2s.training.corpus import Pair
from pys2s.training.loop import TrainingData
from pys2s.training.settings import Observer, SpeechKeywords, SpeechSettings
from pys2s.training.vocabulary import SPECIAL_TOKENS, learn_tokenizer

with needs_extra("speech"):
    import jiwer


def train_speech(
    *,
    data: File,
    output: File,
    valid_data: File | None = None,
    folder: File | None = None,
    observer: Observer | None = None,
    **settings: Unpack[SpeechKeywords],
) -> None:
    """Trains a speech recogniser on a list of clips and texts, and saves it as `output`.

    The files' names are relative to `folder`, or else to the list.
    """
    chosen = from_keywords(SpeechSettings, settings)
    train_on_list(_SpeechTask, chosen, data, output, valid_data, folder, observer)


class _SpeechTask:
    """The `trainer.Task` for speech. It augments the clips anew in each epoch."""

    def __init__(
        self,
        pairs: list[Pair],
        valid: list[Pair],
        initial: Model | None,
        settings: SpeechSettings,
        observer: Observer,
    ) -> None:
        self._initial, self._settings = initial, settings
        files = list(dict.fromkeys(pair.source for pair in pairs + valid))
        if initial:
            config = initial.config.audio
        else:
            # Filters cut in just below half the sample rate.
            top = min(16_000, *(audio.read_clip(file).rate for file in files)) * 0.47
            config = AudioConfig(
                int(top), settings.hidden_size, settings.layers, settings.ctc_weight
            )
        if not config:
            raise InputError(f"{settings.initial_model} does not transcribe speech")
        self._audio = config
        self._say = observer.say
        self._features = {file: audio.log_mels(audio.read_clip(file), config) for file in files}
        self._pairs = self._without_silence(pairs)
        self._valid = self._without_silence(valid)

    def initial_model(self) -> Model:
        if self._initial:
            return self._initial
        settings = self._settings
        texts = [pair.target for pair in self._pairs]
        words_fit = len(set(" ".join(texts).split())) + len(SPECIAL_TOKENS) <= settings.vocab_size
        kind: TokenizerKind = settings.tokenizer or ("whitespace" if words_fit else "characters")
        tokenizer = learn_tokenizer(texts, kind, settings.vocab_size)
        # A model of CTC alone keeps the smallest possible decoder, which holds its vocabulary.
        sizes: tuple[int, int] = (settings.embedding_size, settings.hidden_size)
        if settings.ctc_weight == 1:
            sizes = (1, 1)
        config = memory_config(len(tokenizer.tokens), *sizes, self._audio.output_size, attends=True)
        config = dataclasses.replace(config, audio=self._audio, length_factor=1.0)
        return Seq2Seq(config, None, tokenizer).to_model()

    def training_data(self, module: Seq2Seq) -> TrainingData:
        examples, valid = (self._learnable(each, module) for each in (self._pairs, self._valid))

        def epoch(rng: random.Random) -> list[Example]:
            return [Example(audio.augment(frames, rng), ids) for frames, ids in examples]

        return TrainingData(module, epoch, valid, ("word_accuracy", self._accuracy))

    def _without_silence(self, pairs: list[Pair]) -> list[Pair]:
        audible = [len(self._features[pair.source]) > 0 for pair in pairs]
        return corpus.keep(pairs, audible, "silent clips", self._say)

    def _learnable(self, pairs: list[Pair], module: Seq2Seq) -> list[Example]:
        """Returns the examples, without clips too short for CTC's one step per token."""
        examples = make_examples(pairs, self._features, module)
        stride = self._audio.stride if self._audio.ctc_weight else 0
        usable = [stride * (len(ids) - 2) < len(frames) for frames, ids in examples]
        corpus.keep(pairs, usable, "clips with more tokens than steps", self._say)
        return list(itertools.compress(examples, usable))

    def _accuracy(self, model: Model, threads: int) -> float:
        features = [self._features[pair.source] for pair in self._valid]
        texts = [result.text for result in Transcriber(model, threads=threads).decode(features)]
        return 100 * (1 - jiwer.wer([pair.target for pair in self._valid], texts))
