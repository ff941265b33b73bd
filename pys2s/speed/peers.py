"""Runs a pretrained model on transformers and on CTranslate2, to time them beside us."""

import functools
import importlib.util
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pys2s.decoding.conventions import conventions_of
from pys2s.errors import ModelError
from pys2s.model.config import length_limit
from pys2s.model.pretrained import PretrainedModel
from pys2s.model.storage import new_folder
from pys2s.options import DecodingOptions
from pys2s.speed import timing
from pys2s.translator import Translator

# Takes sources as the encoder reads them, and a batch size. Returns each one's best output ids.
Decode = Callable[[Sequence[Sequence[int]], int], list[list[int]]]

CTRANSLATE2_TYPES = ("float32", "int8")
CTRANSLATE2_BATCH_SIZES = (8, 16, 32, 64, 128)
_TRANSFORMERS_BATCH_SIZES = (8, 32)
_SINGLES = 5


class Search:
    """The search that every contender runs on some lines, with the same tokenizers.

    CTranslate2 and transformers take one length limit for a whole batch. So where ours would grow
    with each source, all contenders get that of the longest line.
    """

    def __init__(
        self, model: PretrainedModel, options: DecodingOptions, lines: Sequence[str]
    ) -> None:
        conventions = conventions_of(model, options)
        assert model.folder and model.source_tokenizer and model.target_tokenizer
        assert conventions.source
        self.model, self.folder = model, model.folder
        self.rules, self.first_token = conventions.rules, conventions.first_token
        self._source, self._target = model.source_tokenizer, model.target_tokenizer
        self._source_format, self._count = conventions.source, len(lines)

        longest = max(map(len, self._source.encode(lines)))
        limit = options.max_decoding_length or self.rules.max_length
        limit = limit or length_limit(conventions.length_factor, longest)
        limit = min(limit, self.rules.longest_output)
        least = options.min_decoding_length
        self.options = conventions.options.updated(
            max_decoding_length=limit,
            min_decoding_length=min(self.rules.min_length if least is None else least, limit),
        )

    @property
    def shared_keywords(self) -> dict[str, Any]:
        """The options that transformers and CTranslate2 call by our names."""
        names = ("length_penalty", "repetition_penalty", "no_repeat_ngram_size")
        return {name: getattr(self.options, name) for name in names}

    def ours(self, translator: Translator) -> timing.Contender:
        return timing.native(translator, **self.options.changed())

    def theirs(self, decode: Decode, batch_sizes: Sequence[int]) -> timing.Contender:
        """Returns a contender that puts our tokenizers around another library's search."""

        def translate(lines: Sequence[str], batch_size: int) -> list[str]:
            sources = list(map(self._source_format.prepare, self._source.encode(lines)))
            return self._target.decode(decode(sources, batch_size))

        return timing.Contender(translate, sorted({min(size, self._count) for size in batch_sizes}))


def compare(
    translator: Translator,
    lines: list[str],
    options: DecodingOptions,
    compute_type: str,
    say: Callable[[str], None],
) -> dict[str, timing.Measurement]:
    """Times the translator and the peers that are installed. `say` is told of any left out."""
    assert isinstance(translator.model, PretrainedModel)
    search, threads = Search(translator.model, options, lines), translator.threads
    ours = search.ours(translator)
    # A sentence that we refuse should be reported before the others spend minutes on it.
    ours.translate(lines, options.max_batch_size)
    contenders = {}
    with tempfile.TemporaryDirectory() as scratch:
        if not is_installed("torch", "transformers"):
            say("timing pys2s alone: to compare, pip install 'pys2s[transformers]' ctranslate2")
        else:
            contenders["transformers float32"] = search.theirs(
                transformers_decoder(search, threads), _TRANSFORMERS_BATCH_SIZES
            )
            try:
                contenders |= ctranslate2_contenders(search, Path(scratch, "converted"), threads)
            except ModelError as error:
                say(str(error))
        contenders[f"pys2s {compute_type}"] = ours
        return timing.measure(contenders, lines, _SINGLES, rounds=1, say=say)


def is_installed(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


def transformers_decoder(search: Search, threads: int) -> Decode:
    """Returns a function that runs `generate` in float32, on batches sorted by length."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(threads)
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(search.folder, dtype=torch.float32)
    options, rules = search.options, search.rules
    generate = functools.partial(
        module.generate,
        do_sample=False,
        num_beams=options.beam_size,
        num_return_sequences=options.num_hypotheses,
        min_new_tokens=options.min_decoding_length,
        max_new_tokens=options.max_decoding_length,
        early_stopping={"usual": False, "early": True, "never": "never"}[rules.stopping],
        decoder_start_token_id=search.first_token,
        forced_bos_token_id=rules.prompt[0] if rules.prompt else None,
        renormalize_logits=search.model.drops_padding,
        **search.shared_keywords,
    )

    def decode(sources: Sequence[Sequence[int]], batch_size: int) -> list[list[int]]:
        order = sorted(range(len(sources)), key=lambda i: -len(sources[i]))
        results: list[list[int]] = [[] for _ in sources]
        for first in range(0, len(order), batch_size):
            indices = order[first : first + batch_size]
            rows = [torch.tensor(sources[i]) for i in indices]
            pad = functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
            mask = pad([torch.ones_like(row) for row in rows])
            with torch.inference_mode():
                outputs = generate(input_ids=pad(rows), attention_mask=mask)
            best = outputs[:: options.num_hypotheses, 1 + len(rules.prompt) :]
            for index, ids in zip(indices, best.tolist(), strict=True):
                results[index] = ids
        return results

    return decode


def ctranslate2_contenders(
    search: Search, converted: Path, threads: int
) -> dict[str, timing.Contender]:
    """Returns CTranslate2 in each type. The model is converted unless `converted` exists."""
    if not is_installed("ctranslate2"):
        raise ModelError(
            "CTranslate2 is not installed: to compare with it, pip install ctranslate2"
        )
    if not converted.exists():
        _convert(search.folder, converted)
    return {
        f"CTranslate2 {kind}": search.theirs(
            _ctranslate2_decoder(search, converted, kind, threads), CTRANSLATE2_BATCH_SIZES
        )
        for kind in CTRANSLATE2_TYPES
    }


def _convert(folder: Path, converted: Path) -> None:
    """Saves a model in CTranslate2's format, in float32. It quantizes to int8 as it loads."""
    from ctranslate2.converters import TransformersConverter

    with new_folder(converted) as draft:
        try:
            TransformersConverter(str(folder)).convert(
                str(draft), quantization="float32", force=True
            )
        except (ValueError, AttributeError, KeyError, NotImplementedError) as error:
            raise ModelError(f"CTranslate2 cannot convert this model: {error}") from error


def _ctranslate2_decoder(
    search: Search, converted: Path, compute_type: str, threads: int
) -> Decode:
    """Returns a function that runs CTranslate2, which sorts the sources into batches itself.

    It has one stopping rule: a search ends once a beam's worth of hypotheses have finished. It
    never forces EOS at the length limit, so an output that gets there may have one more token.
    """
    import ctranslate2

    load = functools.partial(ctranslate2.Translator, str(converted), compute_type=compute_type)
    # As its documentation advises: a batch for each thread, or all threads on a single sentence.
    for_batches = load(inter_threads=threads, intra_threads=1)
    for_one = load(inter_threads=1, intra_threads=threads) if threads > 1 else for_batches
    source_tokens, target_tokens = (_vocabulary(converted, side) for side in ("source", "target"))
    target_ids = {token: id for id, token in reversed(list(enumerate(target_tokens)))}
    prefix_ids = search.rules.prompt
    if json.loads((converted / "config.json").read_bytes())["decoder_start_token"] is None:
        prefix_ids = (search.first_token, *prefix_ids)
    prefix, options = [target_tokens[id] for id in prefix_ids], search.options

    def decode(sources: Sequence[Sequence[int]], batch_size: int) -> list[list[int]]:
        results = (for_one if len(sources) == 1 else for_batches).translate_batch(
            [[source_tokens[id] for id in ids] for ids in sources],
            [prefix] * len(sources) if prefix else None,
            max_batch_size=batch_size,
            max_input_length=0,
            beam_size=options.beam_size,
            num_hypotheses=options.num_hypotheses,
            min_decoding_length=options.min_decoding_length,
            max_decoding_length=options.max_decoding_length,
            **search.shared_keywords,
        )
        outputs = ([target_ids[token] for token in result.hypotheses[0]] for result in results)
        return [ids[len(search.rules.prompt) :] for ids in outputs]

    return decode


def _vocabulary(converted: Path, side: str) -> list[str]:
    """Returns the tokens by id, as CTranslate2's converter has spelt them."""
    path = converted / "shared_vocabulary.json"
    if not path.exists():
        path = converted / f"{side}_vocabulary.json"
    return json.loads(path.read_bytes())
