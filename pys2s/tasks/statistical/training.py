"""Trains the statistical baseline: alignment, phrases, a language model, then their weights."""

import itertools
import math
from collections.abc import Callable
from pathlib import Path

from pys2s.errors import InputError
from pys2s.evaluation.quality import validation_bleu
from pys2s.model.storage import check_destination
from pys2s.tasks.statistical import alignment, phrases
from pys2s.tasks.statistical.kneser_ney import estimate_arpa
from pys2s.tasks.statistical.model import PhraseModel, Weights, words_of
from pys2s.tasks.statistical.translator import PhraseTranslator
from pys2s.text.tokenizer import normalize
from pys2s.training import corpus
from pys2s.training.settings import TrainingSettings
from pys2s.training.vocabulary import learn_tokenizer

_SUPPORTED_SETTINGS = {"preset", "tokenizer", "vocab_size", "max_length", "threads", "encoding"}
_ORDER = 4
# Each pair of a source and a target token takes about 80 bytes while aligning.
_MOST_TOKEN_PAIRS = 100_000_000
_TUNING_PAIRS = 600
_TUNING_STEPS = (0.15, 0.07)


def train_phrases(
    files: corpus.CorpusFiles, output: Path, settings: TrainingSettings, say: Callable[[str], None]
) -> None:
    """Trains a phrase-based model, and saves it."""
    if others := settings.changed() - _SUPPORTED_SETTINGS:
        raise InputError(f"the statistical preset does not take {min(others)}")
    check_destination(output)
    pairs, valid = corpus.read_splits(files, True, settings.encoding, say)
    lines = [normalize(side) for pair in pairs for side in pair[:2]]
    tokenizer = learn_tokenizer(lines, settings.tokenizer, settings.vocab_size)
    encoded = tokenizer.encode(lines)
    ids = dict(zip(pairs, zip(encoded[::2], encoded[1::2], strict=True), strict=True))
    lengths = [(len(source), len(target)) for source, target in ids.values()]
    pairs = corpus.keep_short(pairs, lengths, settings.max_length, files.target, say)
    sources, targets = ([ids[pair][side] for pair in pairs] for side in (0, 1))
    if sum(len(s) * len(t) for s, t in zip(sources, targets, strict=True)) > _MOST_TOKEN_PAIRS:
        raise InputError(
            f"the statistical preset aligns at most {_MOST_TOKEN_PAIRS:,} pairs of tokens, "
            "or about 250,000 sentences: use fewer"
        )
    say(f"aligning {len(sources):,} pairs")
    table = phrases.extract(sources, targets, list(alignment.align(sources, targets)))
    if not len(table.sources):
        raise InputError("no phrase could be learned from so little text")
    words = words_of(tokenizer)
    arpa = list(estimate_arpa(([words[id] for id in each] for each in targets), _ORDER))
    say(f"{len(table.sources):,} phrase pairs, and a {_ORDER}-gram language model")
    model = PhraseModel(tokenizer, table, arpa, Weights())
    _tune(model, valid[:: math.ceil(len(valid) / _TUNING_PAIRS)], settings.threads, say)
    model.save(output)
    say(f"saved {output}")


def _tune(
    model: PhraseModel, valid: list[corpus.Pair], threads: int | None, say: Callable[[str], None]
) -> None:
    """Moves one weight at a time, for as long as validation BLEU rises."""
    translator = PhraseTranslator(model, threads)
    references = [[normalize(pair.target) for pair in valid]]

    def bleu(weights: Weights) -> float:
        model.weights = weights
        results = translator.translate([pair.source for pair in valid], beam_size=2)
        return validation_bleu([result.text for result in results], references)

    best = model.weights
    highest = bleu(best)
    for size in _TUNING_STEPS:
        for name, step in itertools.product(Weights._fields, (size, -size)):
            while True:
                tried = best._replace(**{name: getattr(best, name) + step})
                score = bleu(tried)
                if score <= highest:
                    break
                best, highest = tried, score
        say(f"tuning the weights: validation BLEU {highest:.2f}")
    model.weights = best
