"""Importing other toolkits' models."""

import importlib
import io
import os
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import sentencepiece
import torch
import yaml

from pys2s import ModelError, Tokenizer, Translator
from pys2s.convert import joeynmt, marian, opennmt
from pys2s.convert.files import TextFiles
from pys2s.model.ensemble import Ensemble
from pys2s.model.folder import Model
from pys2s.nn import Seq2Seq
from pys2s.text.bpe import BpeEncoder
from pys2s.text.lines import read_lines

BLEU = {"joeynmt": 39.05, "opennmt": 39.19, "marian": 40.16}
# `make test-toolkits` fills this folder.
TINY = (
    sorted(Path(os.environ["PYS2S_TOOLKIT_MODELS"]).glob("*-*"))
    if "PYS2S_TOOLKIT_MODELS" in os.environ
    else []
)


def convert(toolkit, *arguments):
    return importlib.import_module(f"pys2s.convert.{toolkit}").convert(*arguments)


@pytest.fixture(scope="module", params=BLEU)
def imported(request, shared):
    folder = shared / "fixtures" / request.param
    return folder, convert(request.param, folder)


def assert_scores(translator, sources, targets, recorded):
    for hypothesis, score in zip(
        translator.score(sources, targets), read_lines(recorded), strict=True
    ):
        assert abs(hypothesis.log_prob - float(score)) / len(hypothesis.ids) < 0.001


@pytest.mark.parametrize("compute_type", ["float32", "default"])
def test_greedy_output_and_scores_are_the_toolkits(imported, compute_type):
    folder, model = imported
    translator, sources = (
        Translator(model, compute_type=compute_type),
        read_lines(folder / "input.de"),
    )
    results = translator.translate(sources, beam_size=1, max_decoding_length=100)
    assert (
        sum(
            r.text != line
            for r, line in zip(results, read_lines(folder / "greedy.en"), strict=True)
        )
        <= 1
    )
    assert_scores(
        translator, sources, read_lines(folder / "reference.en"), folder / "reference.logprob"
    )


def test_beam_search_in_every_compute_type(shared, imported):
    folder, model = imported
    sources, references = (
        read_lines(shared / f"data/multi30k/test2016.{side}.gz") for side in ("de", "en")
    )
    exact, default, int8 = (
        [r.text for r in Translator(model, compute_type=kind).translate(sources)]
        for kind in ("float32", "default", "int8")
    )
    bleu = [sacrebleu.corpus_bleu(texts, [references]).score for texts in (exact, int8)]
    assert sum(a != b for a, b in zip(exact, default, strict=True)) <= 5
    assert bleu[0] > BLEU[folder.name] - 0.5 and abs(bleu[0] - bleu[1]) < 0.3


@pytest.mark.parametrize("folder", TINY, ids=lambda folder: folder.name)
def test_a_tiny_model_that_the_toolkit_made(folder, tmp_path):
    toolkit, codes = folder.name.partition("-")[0], folder.parent / "codes"
    files = TextFiles(codes, codes) if folder.name == "marian-bpe" else TextFiles()
    convert(toolkit, folder / "run" if toolkit == "joeynmt" else folder, files).save(tmp_path / "m")
    translator = Translator(tmp_path / "m", compute_type="float32")
    sources, targets = (read_lines(folder.parent / f"test.{side}") for side in ("src", "tgt"))
    least, most = (0, 300) if toolkit == "marian" else (1, 12)
    results = translator.translate(
        sources, beam_size=1, min_decoding_length=least, max_decoding_length=most
    )
    for result, expected in zip(results, read_lines(folder / "greedy"), strict=True):
        # Marian's own length limit goes by the source.
        assert result.text == expected.strip() or (
            result.truncated and result.text.startswith(expected)
        )
    if toolkit != "joeynmt":
        assert_scores(translator, sources, targets, folder / "scores")
    Seq2Seq.from_model(Model.load(tmp_path / "m"))


def test_byte_pairs_merge_by_rank_and_split_what_is_unknown():
    codes = b"#version: 0.2\nl o\ne r</w>\nlo w\nw er</w>\n"
    assert BpeEncoder(codes).split("lower low  newer") == [
        "low@@",
        "er",
        "lo@@",
        "w",
        "n@@",
        "e@@",
        "wer",
    ]
    assert BpeEncoder(codes, {"lo@@", "er"}).split("lower") == ["lo@@", "w@@", "er"]
    assert BpeEncoder(b"l o\nlo </w>\n").split("lo lol") == ["lo", "lo@@", "l"]


def copied(shared, toolkit, folder):
    shutil.copytree(
        shared / "fixtures" / toolkit, folder, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    return folder


@pytest.mark.parametrize(
    "setting",
    [
        {"copy_attn": True},
        {"encoder_type": "transformer"},
        {"rnn_type": "SRU"},
        {"transforms": ["prefix"]},
    ],
)
def test_what_opennmt_has_and_we_lack_is_named(shared, tmp_path, setting):
    path = copied(shared, "opennmt", tmp_path) / "model.pt"
    checkpoint = torch.load(path, weights_only=False)
    vars(checkpoint["opt"]).update(setting)
    torch.save(checkpoint, path)
    with pytest.raises(ModelError, match=next(iter(setting)).removesuffix("s")):
        opennmt.convert(path)


@pytest.mark.parametrize(
    "setting", [{"type": "transformer"}, {"skip": True}, {"enc-cell-depth": 4}]
)
def test_what_marian_has_and_we_lack_is_named(shared, tmp_path, setting):
    arrays = dict(np.load(shared / "fixtures/marian/model.npz"))
    settings = yaml.safe_load(arrays["special:model.yml"].tobytes().rstrip(b"\0")) | setting
    arrays["special:model.yml"] = np.frombuffer(yaml.safe_dump(settings).encode(), np.int8)
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(ModelError, match=f"{next(iter(setting))}: .* is not supported"):
        marian.convert(tmp_path)


def test_marians_vocabularies_are_told_apart_by_more_than_their_names(shared, tmp_path):
    copied(shared, "marian", tmp_path).joinpath("vocab.de.spm").rename(tmp_path / "z.spm")
    assert "▁Mann" in marian.convert(tmp_path).source_tokenizer.tokens
    shutil.copy(tmp_path / "z.spm", tmp_path / "third.spm")
    with pytest.raises(ModelError, match="--source-vocab"):
        marian.convert(tmp_path)
    files = TextFiles(source_vocab=tmp_path / "z.spm", target_vocab=tmp_path / "vocab.en.spm")
    assert "▁man" in marian.convert(tmp_path, files).target_tokenizer.tokens


def test_pretokenized_text_goes_in_and_comes_out(shared):
    model = opennmt.convert(shared / "fixtures/opennmt", TextFiles(pretokenized=True))
    assert Translator(model).translate("▁Ein ▁Hund ▁rennt .").text.startswith("▁A ▁dog")


def edited(folder, edit):
    settings = yaml.safe_load((folder / "config.yaml").read_text())
    edit(settings)
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return folder


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s["model"]["encoder"].update(type="transformer"), "type: transformer"),
        (lambda s: s["data"]["src"].update(tokenizer_type="fastbpe"), "fastbpe"),
        (lambda s: s["data"]["trg"]["tokenizer_cfg"].update(pretokenizer="moses"), "moses"),
        (lambda s: s["model"]["decoder"].update(hidden_size=128), "best.ckpt"),
        (lambda s: s["data"]["src"]["tokenizer_cfg"].update(model_file="spm.en.model"), "another"),
        (lambda s: s.pop("model"), "config.yaml: the entry 'model' is missing"),
    ],
)
def test_what_joeynmt_has_and_we_lack_is_named(shared, tmp_path, edit, message):
    with pytest.raises(ModelError, match=message):
        joeynmt.convert(edited(copied(shared, "joeynmt", tmp_path), edit))


@pytest.mark.parametrize("toolkit", ["joeynmt", "opennmt"])
def test_a_pickle_that_names_other_code_is_refused(tmp_path, toolkit):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model_state": Trap()}, tmp_path / "best.ckpt")
    with pytest.raises(ModelError, match="objects other than tensors"):
        convert(toolkit, tmp_path / "best.ckpt")
    assert not (tmp_path / "ran").exists()


def tiny_marian(folder, name, vocabulary, size):
    """An s2s model whose source and target both have the vocabulary file `name`."""
    shapes = {"encoder_Wemb": (size, 4), "decoder_Wemb": (size, 4), "decoder_U_att": (8, 1)}
    shapes |= {"decoder_W_comb_att": (4, 8), "decoder_Wc_att": (8, 8), "decoder_b_att": (1, 8)}
    layers = {"state_{}": (8, 4), "logit_l2_{}": (4, size), "logit_l1_{}2": (8, 4)}
    for layer, shape in (layers | {"logit_l1_{}0": (4, 4), "logit_l1_{}1": (4, 4)}).items():
        shapes[f"decoder_ff_{layer.format('W')}"] = shape
        shapes[f"decoder_ff_{layer.format('b')}"] = (1, shape[1])
    for cell in ("encoder_bi", "encoder_bi_r", "decoder_cell1", "decoder_cell2"):
        for kind, rows in (("W", 8 if cell == "decoder_cell2" else 4), ("U", 4), ("b", 1)):
            shapes |= {f"{cell}_{kind}": (rows, 8), f"{cell}_{kind}x": (rows, 4)}
    arrays = {key: torch.randn(shape).numpy() for key, shape in shapes.items()}
    settings = {"type": "s2s", "dim-emb": 4, "dim-rnn": 4, "dim-vocabs": [size, size]}
    arrays["special:model.yml"] = np.frombuffer(yaml.safe_dump(settings).encode(), np.int8)
    np.savez(folder / "model.npz", **arrays)
    (folder / name).write_bytes(vocabulary)
    marian.convert(folder, TextFiles(None, None, folder / name, folder / name)).save(folder / "m")
    return Model.load(folder / "m")


def sentencepiece_model(**ids):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b"]), model_writer=model, vocab_size=6, minloglevel=2, **ids
    )
    return model.getvalue()


@pytest.mark.parametrize(
    ("name", "vocabulary", "eos", "unk"),
    [
        ("v.spm", sentencepiece_model, 2, 0),
        ("v.spm", lambda: sentencepiece_model(unk_id=3, eos_id=1, bos_id=0), 1, 3),
        ("v.txt", lambda: b"a\r\n<unk>\r\nb\r\n</s>\r\n", 3, 1),
        ("v.yml", lambda: b"<unk>: 0\na: 1\n</s>: 4", 4, 0),
        ("v.json", lambda: b'{"eos": 0, "UNK": 1, "a": 2}', 0, 1),
        ("v.yml", lambda: b"{a: 2, 'b': 3}", 0, 1),
    ],
)
def test_marians_special_ids_come_from_its_vocabulary(tmp_path, name, vocabulary, eos, unk):
    model = tiny_marian(tmp_path, name, vocabulary(), 6)
    config, tokenizer = model.config, model.target_tokenizer
    assert (config.eos_id, config.encoder.suffix_ids, config.banned_id) == (eos, (eos,), unk)
    assert tokenizer.encode(["z"])[0][-1] == unk and tokenizer.decode([[eos]]) == [""]


def test_a_marian_vocabulary_without_an_end_is_refused(tmp_path):
    with pytest.raises(ModelError, match="</s> is not among the model's 2 words"):
        tiny_marian(tmp_path, "v.txt", b"a\n<unk>\n</s>\n", 2)


def test_marians_words_are_read_and_split_as_marian_does(tmp_path):
    bare = ["x\x85y", "x\u2028y", "z" * 1100, "no", "10\xa0000", "\xa0", "---", "a\\b", "a\rb"]
    quoted = {b'"x\xc1\xbfy"': "x\x7fy", b'"\\ufeff\xc2\x85"': "\ufeff\x85", b'"t\\tb: "': "t\tb: "}
    keys = [b"</s>", b"<unk>", *(word.encode() for word in bare), *quoted]
    lines = b"\n".join(b"%s: %d" % (key, id) for id, key in enumerate(keys))
    tokenizer = tiny_marian(tmp_path, "v.yml", lines, len(keys)).source_tokenizer
    assert tokenizer.tokens[2:] == [*bare, *quoted.values()]
    assert tokenizer.encode(["\xa0 10\xa0000  x\u2028y no\tno"]) == [[7, 6, 3, 1]]


def test_bpe_keeps_a_no_break_space_inside_its_word_unless_told_otherwise():
    settings = {"tokens": ["?"], "bpe_codes": "#version: 0.2\n1 \xa0\n1\xa0 0</w>".encode()}
    assert Tokenizer("bpe", **settings).split(["1\xa00 1"]) == [["1\xa00", "1"]]
    assert Tokenizer("bpe", **settings, spaces_only=False).split(["1\xa00"]) == [["1", "0"]]


def test_a_word_of_a_million_letters_is_merged():
    assert BpeEncoder(b"#version: 0.2\na a\naa aa").split("a" * 1_000_001)[-2:] == ["aaaa@@", "a"]


def test_an_opennmt_model_upgraded_from_version_2_is_the_same_model(shared, tmp_path):
    path = copied(shared, "opennmt", tmp_path) / "model.pt"
    expected, checkpoint = opennmt.convert(path), torch.load(path, weights_only=False)
    checkpoint["generator"] = {f"0.{name}": each for name, each in checkpoint["generator"].items()}
    del checkpoint["opt"].enc_hid_size, checkpoint["opt"].dec_hid_size
    torch.save(checkpoint, path)
    assert Ensemble((opennmt.convert(path),)).digest() == Ensemble((expected,)).digest()


@pytest.mark.parametrize("zipped", [True, False])
def test_older_versions_of_the_toolkits_are_named(tmp_path, monkeypatch, zipped):
    field = type("Field", (), {"__module__": "torchtext.data"})
    monkeypatch.setitem(sys.modules, "torchtext", types.SimpleNamespace())
    monkeypatch.setitem(sys.modules, "torchtext.data", types.SimpleNamespace(Field=field))
    path = tmp_path / "best.ckpt"
    torch.save({"vocab": {"src": field()}}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(ModelError, match="OpenNMT-py 1 or 2.*convertv2_v3"):
        opennmt.convert(path)
    (tmp_path / "config.yaml").write_text("data: {src: de, trg: en, level: word}")
    with pytest.raises(ModelError, match="JoeyNMT 1.*Rewrite it"):
        joeynmt.convert(tmp_path)
