"""Turns one call's `DecodingOptions` into the rules and constraints of the native search."""

import functools
import numbers
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pys2s import _native
from pys2s.arguments import plain
from pys2s.decoding.search_input import Constraints, Phrase, Rules, SearchInput
from pys2s.errors import InputError, SentenceError
from pys2s.options import MAX_DECODING_LENGTH, DecodingOptions
from pys2s.results import Hypothesis
from pys2s.text.glossary import Glossary
from pys2s.text.tokenizer import Tokenizer

MAX_PHRASES = 64


class Vocabulary(NamedTuple):
    """What the search must know of a model's output."""

    size: int
    eos: tuple[int, ...]
    banned: tuple[int, ...] = ()
    unk: int | None = None
    tokenizer: Tokenizer | None = None


class ModelRules(NamedTuple):
    """How a model is searched, apart from the caller's options."""

    min_length: int = 0  # the default for `min_decoding_length`
    # The default for `max_decoding_length`, if it does not grow with the source.
    max_length: int | None = None
    longest_output: int = MAX_DECODING_LENGTH  # whatever the options say
    stopping: str = "usual"
    # What every output begins with. It scores 0 and is no part of the result, but has a length.
    prompt: Phrase = ()
    forces_eos: bool = False  # whether the last token allowed is EOS
    suppressed: tuple[Phrase, ...] = ()


class SearchOptions:
    """One call's options, checked against a vocabulary and encoded as ids."""

    def __init__(self, options: DecodingOptions, vocabulary: Vocabulary, model: ModelRules) -> None:
        self.options, self._vocabulary, self._model = options, vocabulary, model
        if vocabulary.unk is None and (options.disable_unk or options.replace_unknowns):
            raise InputError("disable_unk and replace_unknowns need the unknown token's id")
        self._min_length = _default(options.min_decoding_length, model.min_length)
        self.settings = _native.Settings(
            options.length_penalty,
            self._min_length,
            model.stopping,
            options.repetition_penalty,
            options.coverage_penalty,
            options.no_repeat_ngram_size,
            _default(options.sampling_temperature, 1),
            _default(options.sampling_topp, 1),
            options.sampling_topk or 0,
            options.phrase_length_penalty,
            counts_prompt=bool(model.prompt),
            forces_eos=model.forces_eos,
        )
        self._text_ids = functools.lru_cache(maxsize=4096)(self._encode)
        self._suppressed = self._phrases(options.suppress_sequences, "suppress_sequences")
        self._suppressed += model.suppressed
        self.glossary = Glossary(options.glossary) if options.glossary is not None else None
        self._prefixes, self._required = _per_line_options(options)
        self._seed = _default(options.seed, secrets.randbits(64) if options.sampling else 0)
        self._rules = self._make_rules()
        # How many native sentences each of the caller's becomes.
        self.copies = options.samples
        self.constrained = bool(
            self._prefixes.is_set or self._rules.phrases or options.sampling or model.prompt
        )

    def check_count(self, sentences: int) -> None:
        """Raises unless each option with an entry for each sentence has this many."""
        self._prefixes.check_count(sentences)
        self._required.check_count(sentences)

    def prefix_and_phrases(self, line: int) -> tuple[Phrase, tuple[Phrase, ...]]:
        """Returns the ids of a line's prefix and of its required phrases, glossary aside."""
        prefix = self._prefixes.read(line, self._prefix_ids)
        return prefix, tuple(self._required.read(line, self._phrases))

    def constraints_for(self, line: int, source: Any) -> Constraints:
        """Returns the constraints of a line that is one sentence."""
        return self.sentence_constraints(line, 0, source, *self.prefix_and_phrases(line))

    def sentence_constraints(
        self, line: int, part: int, source: Any, forced: Phrase, required: Sequence[Phrase]
    ) -> Constraints:
        """Returns a sentence's constraints, or raises if they cannot be met.

        `part` is the sentence's position in its line, and `source` is the text or ids that the
        glossary looks in.
        """
        phrases = list(required)
        if self.glossary:
            if source is None:
                raise InputError("a glossary needs the sources")
            for translation in self.glossary.translations(source):
                try:
                    phrases += self._phrases([translation], "the glossary")
                except InputError as error:
                    raise SentenceError(line, f"has a term that cannot be used: {error}") from None
        phrases = list(dict.fromkeys(phrases))
        if len(phrases) > MAX_PHRASES:
            raise SentenceError(
                line, f"requires {len(phrases)} phrases; the limit is {MAX_PHRASES}"
            )
        if any(_contains(phrase, banned) for phrase in phrases for banned in self._suppressed):
            raise SentenceError(line, "requires a phrase that is suppressed")
        size = self.options.no_repeat_ngram_size
        if size and any(_repeats_ngram(phrase, size) for phrase in phrases):
            raise SentenceError(line, "requires a phrase that no_repeat_ngram_size forbids")
        barred = {*self._rules.eos, *self._rules.banned}
        if set(self._rules.eos).intersection(forced) or any(map(barred.intersection, phrases)):
            raise SentenceError(line, "has a prefix or phrase with a token that cannot stand there")
        prompt, longest = self._model.prompt, self._model.longest_output
        needed = max(required_token_count(forced, phrases), 1) + len(prompt)
        if needed > min(self.options.max_decoding_length or longest, longest):
            raise SentenceError(line, f"needs {needed} tokens, more than its length limit")
        return Constraints(
            prompt + forced, len(prompt), phrases, (self._seed, line, part * self.copies)
        )

    @property
    def may_block_phrases(self) -> bool:
        """Whether other options can leave a search with no way to a required phrase."""
        forbids = self.options.no_repeat_ngram_size > 0 or len(self._suppressed) > 0
        return self._rules.phrases and forbids

    def unmet_phrases(self, constraint: Constraints, hypotheses: list[Hypothesis]) -> str | None:
        """Returns a problem if other options kept a required phrase out of the best hypothesis."""
        if not self.may_block_phrases:
            return None
        best = tuple(hypotheses[0].ids) if hypotheses else ()
        if all(_contains(best, phrase) for phrase in constraint.phrases):
            return None
        return "requires phrases for which no_repeat_ngram_size and suppress_sequences left no room"

    def search_input(
        self, lengths: list[int], default_limits: list[int], constraints: list[Constraints]
    ) -> SearchInput:
        """Returns the input of a search over sources of these lengths.

        Without `max_decoding_length`, the default limits grow by the tokens that the options
        require.
        """
        longest = self._model.longest_output
        if self.options.max_decoding_length:
            limits = [min(self.options.max_decoding_length, longest)] * len(lengths)
        elif self._model.max_length:
            needed = [required_token_count(c.forced, c.phrases) for c in constraints]
            least = self.options.min_decoding_length or 0
            limits = [
                min(max(self._model.max_length, least + 1, count + 1), longest)
                for count in needed or [0] * len(lengths)
            ]
        else:
            extra = max(self._min_length - 1, 0)
            required_counts = [required_token_count(c.forced, c.phrases) for c in constraints]
            if not constraints:
                required_counts = [0] * len(lengths)
            limits = [
                limit if (limit := default + extra + required) < longest else longest
                for default, required in zip(default_limits, required_counts, strict=True)
            ]
        return SearchInput(
            self._rules, self.settings, lengths, limits, constraints, self._suppressed
        )

    def repeat_for_samples(self, search: SearchInput) -> tuple[SearchInput, list[int]]:
        """Repeats each sentence once for each sample, with a random stream for each copy.

        Also returns the index of each copy's sentence.
        """
        origins = [i for i in range(len(search.lengths)) for _ in range(self.copies)]
        search = search.select(origins)
        for i, constraint in enumerate(search.constraints if self.copies > 1 else ()):
            seed, line, first = constraint.draw
            search.constraints[i] = constraint._replace(draw=(seed, line, first + i % self.copies))
        return search, origins

    def merge_samples(self, results: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        """Merges the results of each sentence's copies into one list, the best first."""
        groups = (
            results[first : first + self.copies] for first in range(0, len(results), self.copies)
        )
        return [sorted(sum(group, []), key=lambda sample: -sample.score) for group in groups]

    def _make_rules(self) -> Rules:
        options = self.options
        _, eos, banned, unk, _ = self._vocabulary
        if options.disable_unk and unk is not None and unk not in banned:
            banned = (*banned, unk)
        beam, kept = (1, 1) if options.sampling else (options.beam_size, options.num_hypotheses)
        phrases = self._required.is_set or bool(options.glossary)
        coverage = options.coverage_penalty != 0
        edits = (
            phrases
            or coverage
            or options.sampling
            or options.repetition_penalty != 1
            or options.no_repeat_ngram_size > 0
            or len(self._suppressed) > 0
            or (len(eos) > 1 and self._min_length > 0)
        )
        patience = max(kept, round(beam * options.patience))
        return Rules(eos, banned, beam, kept, patience, edits, phrases, coverage, options.sampling)

    def _prefix_ids(self, prefix: Any, name: str) -> Phrase:
        return () if prefix is None else self._ids(prefix, name, starts_text=True)

    def _phrases(self, phrases: Any, name: str) -> list[Phrase]:
        """Returns the ids of each phrase of the option `name`. One text counts as one phrase."""
        if phrases is None:
            phrases = ()
        elif isinstance(phrases, str):
            phrases = [phrases]
        encoded = [self._ids(phrase, name) for phrase in _as_list(phrases, name)]
        if not all(encoded):
            raise InputError(f"{name} has an empty phrase")
        return encoded

    def _ids(self, phrase: Any, name: str, starts_text: bool = False) -> Phrase:
        """Returns the checked ids of a phrase that is text, tokens or ids."""
        if isinstance(phrase, str):
            return self._text_ids(phrase, name, starts_text)
        items = _as_list(phrase, name)
        tokenizer = self._vocabulary.tokenizer
        if tokenizer and items and all(isinstance(item, str) for item in items):
            ids = tokenizer.to_ids(items)
            if [tokenizer.tokens[i] for i in ids] != list(items):
                raise InputError(f"{name} has {items}, which are not all tokens of this model")
            return tuple(ids)
        size = self._vocabulary.size
        if not all(isinstance(item, numbers.Integral) and 0 <= int(item) < size for item in items):
            raise InputError(f"{name} has {items}, which are not all ids below {size}")
        return tuple(items)

    def _encode(self, text: str, name: str, starts_text: bool) -> Phrase:
        tokenizer = self._vocabulary.tokenizer
        if not tokenizer:
            raise InputError(f"without a tokenizer, {name} takes ids and not text")
        ids = tokenizer.encode([text])[0] if starts_text else tokenizer.encode_phrase(text)
        if tokenizer.unk_id in ids:
            raise InputError(f"{name} has {text!r}, which this model's vocabulary cannot spell")
        return tuple(ids)


class _PerLineOption:
    """An option that is one value for every sentence, or a list with a value for each."""

    def __init__(self, name: str, value: Any, is_one: Callable[[Sequence[Any]], bool]) -> None:
        self._name = name
        self._value: Any = (
            value if value is None or isinstance(value, str) else _as_list(value, name)
        )
        self.is_set = bool(self._value)
        self.by_line = self.is_set and not isinstance(value, str) and not is_one(self._value or ())

    def check_count(self, sentences: int) -> None:
        if self.by_line and len(self._value) != sentences:
            raise InputError(
                f"{self._name} has {len(self._value)} entries, but there are {sentences} sentences"
            )

    def read(self, line: int, convert: Callable[[Any, str], Any]) -> Any:
        """Converts a line's value. A mistake in one line's own entry fails only that line."""
        if not self.by_line:
            return convert(self._value, self._name)
        if line >= len(self._value):
            raise SentenceError(line, f"has no entry in {self._name}")
        try:
            return convert(self._value[line], self._name)
        except InputError as error:
            raise SentenceError(line, f"has an entry that cannot be used: {error}") from None


def _per_line_options(options: DecodingOptions) -> tuple[_PerLineOption, _PerLineOption]:
    return (
        _PerLineOption("target_prefix", options.target_prefix, _is_one_prefix),
        _PerLineOption("required_phrases", options.required_phrases, _is_one_phrase_list),
    )


def has_per_line_options(options: DecodingOptions) -> bool:
    """Returns whether any option is a list with an entry for each line."""
    return any(each.by_line for each in _per_line_options(options))


def _is_one_prefix(items: Sequence[Any]) -> bool:
    """Returns whether a list is one prefix of ids, and not a prefix for each line."""
    return all(isinstance(item, numbers.Integral) for item in items)


def _is_one_phrase_list(items: Sequence[Any]) -> bool:
    """Returns whether a list is the phrases for all lines, and not a list for each line.

    It is if each item is a text or a list of ids: neither can be one line's list of phrases.
    """
    return all(
        isinstance(item, str)
        or (
            item is not None
            and len(ids := _as_list(item, "required_phrases"))
            and _is_one_prefix(ids)
        )
        for item in items
    )


def _as_list(value: Any, name: str) -> Sequence[Any]:
    items = plain(value)
    if not isinstance(items, list | tuple):
        raise InputError(f"{name} has {value!r} where text or a list belongs")
    return items


def _contains(phrase: Phrase, part: Phrase) -> bool:
    return any(phrase[i : i + len(part)] == part for i in range(len(phrase)))


def _repeats_ngram(phrase: Phrase, size: int) -> bool:
    """Returns whether some run of `size` tokens comes twice."""
    runs = [phrase[i : i + size] for i in range(len(phrase) - size + 1)]
    return len(set(runs)) < len(runs)


def required_token_count(forced: Sequence[int], phrases: Sequence[Phrase]) -> int:
    """Returns how many tokens a prefix and the required phrases have in all."""
    return len(forced) + sum(map(len, phrases))


def _default(value: Any, default: Any) -> Any:
    return default if value is None else value
