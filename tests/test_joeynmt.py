"""Importing JoeyNMT's models."""

import os
import shutil

import pytest
import sacrebleu
import torch
import yaml

from pys2s import ModelError, Translator
from pys2s.convert.joeynmt import convert
from pys2s.text.lines import read_lines


@pytest.fixture(scope="module")
def fixture(shared):
    return shared / "fixtures" / "joeynmt"


@pytest.fixture(scope="module")
def model(fixture):
    return convert(fixture)


@pytest.mark.parametrize("compute_type", ["float32", "default"])
def test_greedy_output_and_scores_are_joeynmts(fixture, model, compute_type):
    translator, sources = (
        Translator(model, compute_type=compute_type),
        read_lines(fixture / "input.de"),
    )
    results = translator.translate(sources, beam_size=1, max_decoding_length=100)
    assert (
        sum(
            r.text != line
            for r, line in zip(results, read_lines(fixture / "greedy.en"), strict=True)
        )
        <= 1
    )
    scored = translator.score(sources, read_lines(fixture / "reference.en"))
    for hypothesis, recorded in zip(scored, read_lines(fixture / "reference.logprob"), strict=True):
        assert abs(hypothesis.log_prob - float(recorded)) / len(hypothesis.ids) < 0.001


def test_beam_search_in_every_compute_type(shared, model):
    sources, references = (
        read_lines(shared / f"data/multi30k/test2016.{side}.gz") for side in ("de", "en")
    )
    exact, default, int8 = (
        [r.text for r in Translator(model, compute_type=kind).translate(sources)]
        for kind in ("float32", "default", "int8")
    )
    bleu = [sacrebleu.corpus_bleu(texts, [references]).score for texts in (exact, int8)]
    assert sum(a != b for a, b in zip(exact, default, strict=True)) <= 5
    assert bleu[0] > 39.05 - 0.5 and abs(bleu[0] - bleu[1]) < 0.3


def edited(fixture, folder, edit):
    shutil.copytree(fixture, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    settings = yaml.safe_load((folder / "config.yaml").read_text())
    edit(settings)
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return folder


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s["model"]["encoder"].update(type="transformer"), "type: transformer"),
        (lambda s: s["data"]["src"].update(tokenizer_type="subword-nmt"), "subword-nmt"),
        (lambda s: s["data"]["trg"]["tokenizer_cfg"].update(pretokenizer="moses"), "moses"),
        (lambda s: s["model"]["decoder"].update(hidden_size=128), "best.ckpt"),
        (lambda s: s["data"]["src"]["tokenizer_cfg"].update(model_file="spm.en.model"), "another"),
        (lambda s: s.pop("model"), "config.yaml: the entry 'model' is missing"),
    ],
)
def test_what_cannot_be_imported_is_named(fixture, tmp_path, edit, message):
    with pytest.raises(ModelError, match=message):
        convert(edited(fixture, tmp_path, edit))


def test_a_pickle_that_names_other_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model_state": Trap()}, tmp_path / "best.ckpt")
    with pytest.raises(ModelError, match="objects other than tensors"):
        convert(tmp_path)
    assert not (tmp_path / "ran").exists()
