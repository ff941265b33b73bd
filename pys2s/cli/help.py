"""Lays out a command's --help: its flags under headings, and then examples."""

from typing import Any

from typer.core import TyperCommand

# The flags under each heading, by their parameters' names. Any others come last.
HEADINGS = {
    "Common options": (
        *("sources", "destination", "source", "references", "hypotheses", "against", "report"),
        *("source_language", "target_language", "beam_size"),
        *("device", "compute_type", "threads", "quiet", "help"),
    ),
    "Files": (
        *("encoding", "on_error", "resume", "input_format", "output_format", "field"),
        *("reference_field", "output_field", "header", "separator", "scores"),
    ),
    "Sentences and placeholders": (
        *("source_prefix", "split_sentences", "protect", "protect_patterns", "carry_unknown_text"),
    ),
    "The search": (
        *("num_hypotheses", "length_penalty", "patience"),
        *("min_decoding_length", "max_decoding_length", "max_batch_size"),
    ),
    "Steering the output": (
        *("glossary", "required_phrases", "phrase_length_penalty", "target_prefix"),
        *("suppress_sequences", "no_repeat_ngram_size", "repetition_penalty", "coverage_penalty"),
        *("disable_unk", "replace_unknowns", "return_alignment"),
    ),
    "Sampling": ("sampling_temperature", "sampling_topk", "sampling_topp", "seed"),
    "Models and clusters": ("revision", "ensemble", "lm", "lm_weight", "ray"),
}
EXAMPLES = {
    "translate": (
        'echo "Où est la gare ?" | pys2s translate',
        "pys2s translate Helsinki-NLP/opus-mt-fr-en -i news.fr -o news.en",
        "pys2s translate google-t5/t5-small --target-language de -i a.srt -o b.srt",
        "pys2s translate -i reviews.csv --field comment -o translated.csv",
    ),
    "evaluate": ("pys2s evaluate my-model --source test.de --reference test.en",),
    "bench": ("pys2s bench google-t5/t5-small --target-language de -i news.en",),
}


class CommandWithHelp(TyperCommand):
    """Groups the flags of the commands that have many, with the common ones first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = {each.name: each for each in self.get_params(ctx)}
        if self.name not in ("translate", "evaluate"):
            super().format_options(ctx, formatter)
            return
        arguments = [name for name, p in parameters.items() if p.param_type_name == "argument"]
        headings = {"Arguments": arguments, **HEADINGS, "Other options": list(parameters)}
        for heading, names in headings.items():
            listed = [parameters.pop(name) for name in names if name in parameters]
            if records := [record for each in listed if (record := each.get_help_record(ctx))]:
                with formatter.section(heading):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        if self.name in EXAMPLES:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {line}\n" for line in EXAMPLES[self.name]))
