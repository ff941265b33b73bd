"""How many news lines each compute type translates as transformers does in float32, and BLEU.

Lines are not split into sentences, and transformers uses its own tokenizer. It is slow, so its
outputs are kept in build/pretrained.
"""

import argparse
import json
from pathlib import Path

from benchmarks.common import markdown
from benchmarks.pretrained import BUILD, OUR_TYPES, T5_SMALL, conversion_folder, load, news
from pys2s import DecodingOptions, Translator
from pys2s.evaluation.quality import corpus_bleu
from pys2s.options import AS_WRITTEN
from pys2s.speed import peers
from pys2s.speed.timing import identical_share

_BATCH_SIZE = 16


def reference_outputs(
    search: peers.Search, lines: list[str], threads: int, path: Path
) -> list[str]:
    """Returns transformers' translations. Those that `path` lacks are made and added to it."""
    known = json.loads(path.read_bytes()) if path.exists() else {}
    if missing := sorted(set(lines) - known.keys(), key=len):
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(search.folder)
        decode = peers.transformers_decoder(search, threads)
        assert search.model.languages
        prefix = search.model.languages.frame("en", search.options.target_language).text_prefix
        path.parent.mkdir(parents=True, exist_ok=True)
        for first in range(0, len(missing), _BATCH_SIZE):
            batch = missing[first : first + _BATCH_SIZE]
            outputs = decode(tokenizer([prefix + line for line in batch]).input_ids, _BATCH_SIZE)
            texts = tokenizer.batch_decode(
                outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            known.update(zip(batch, texts, strict=True))
            path.write_text(json.dumps(known))
    return [known[line] for line in lines]


def outputs_of(name: str, lines: list[str], arguments: argparse.Namespace) -> dict[str, list[str]]:
    """Returns each decoder's translations with one model, transformers' first."""
    model, threads = load(name), arguments.threads
    options = DecodingOptions(
        source_language="en",
        target_language=arguments.language,
        beam_size=arguments.beam_size,
        max_decoding_length=arguments.max_length,
        **AS_WRITTEN,
    )
    search = peers.Search(model, options, lines)
    settings = (Path(name).name, arguments.language, arguments.beam_size, arguments.max_length)
    kept = BUILD / f"transformers-{'-'.join(map(str, settings))}.json"
    outputs = {"transformers float32": reference_outputs(search, lines, threads, kept)}
    for kind in arguments.types:
        translator = Translator(model, compute_type=kind, threads=threads)
        results = translator.translate(lines, **options.changed())
        outputs[f"pys2s {kind}"] = [result.text for result in results]
    if arguments.ctranslate2:
        contenders = peers.ctranslate2_contenders(search, conversion_folder(name), threads)
        outputs |= {key: each.translate(lines, _BATCH_SIZE) for key, each in contenders.items()}
    return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="has data/wmt-news")
    parser.add_argument("--models", nargs="+", default=[T5_SMALL, "google/flan-t5-small"])
    parser.add_argument("--types", nargs="*", choices=OUR_TYPES, default=OUR_TYPES)
    parser.add_argument("--ctranslate2", action="store_true", help="measure CTranslate2 too")
    parser.add_argument("--lines", type=int, default=1000)
    parser.add_argument("--language", choices=("de", "fr"), default="de")
    parser.add_argument("--beam-size", type=int, default=4)
    parser.add_argument("--max-length", type=int, default=160, help="most output tokens")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    lines, references = (
        news(arguments.shared, arguments.lines, side, arguments.language)
        for side in ("en", arguments.language)
    )
    for name in arguments.models:
        outputs = outputs_of(name, lines, arguments)
        rows = [["decoder", "lines as in transformers", "BLEU"]]
        for decoder, texts in outputs.items():
            share = identical_share(texts, outputs["transformers float32"])
            rows.append([decoder, f"{share:.1%}", f"{corpus_bleu(texts, [references]):.2f}"])
        print(f"### {name}, {len(lines):,} lines\n\n{markdown(rows)}", flush=True)


if __name__ == "__main__":
    main()
