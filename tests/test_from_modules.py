"""Hand-written models give their own answers on the engine."""

import pytest
import torch
from torch import nn

import pys2s
from pys2s import ModelError, Translator
from pys2s.nn import Seq2Seq
from tests import handwritten, models

IDS = {"bos_id": 1, "eos_id": 2}
MODELS = {
    "plain": handwritten.PlainLstm,
    "summary": handwritten.FedSummary,
    "joint": handwritten.JointAdditive,
    "separate": handwritten.SeparateAdditive,
    **{
        name: lambda name=name: handwritten.SummedLuong(name)
        for name in ("dot", "general", "concat")
    },
}


@torch.no_grad()
def greedy(model, source, limit=8):
    ids = [1]
    while len(ids) <= limit and ids[-1] != 2:
        scores = model(source, torch.tensor([ids])).reshape(len(ids), -1)[-1]
        scores[1] = -torch.inf
        ids.append(int(scores.argmax()))
    return ids[1:]


def made(name, gain):
    model = (MODELS | {"ocr": handwritten.Ocr})[name]().eval()
    for parameter in model.parameters():
        parameter.data *= gain
    return model


@pytest.mark.parametrize("gain", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_the_wiring_is_found(name, gain, tmp_path):
    model, sources = made(name, gain), models.sentences(8, handwritten.SOURCES)
    Seq2Seq.from_modules(**model.roles(), **IDS, check=model).save(tmp_path / "m")
    comparison = pys2s.compare(
        lambda ids: greedy(model, torch.tensor([ids])),
        Translator(tmp_path / "m"),
        sources,
        beam_size=1,
        min_decoding_length=0,
        max_decoding_length=8,
    )
    assert comparison.identical == 1, comparison


def test_a_decoder_under_the_users_own_encoder():
    model, memory = made("ocr", 3), torch.randn(5, 9, 24)
    translator = Translator(Seq2Seq.from_modules(**model.roles(), **IDS, check=model))
    results = translator.decode(memory, beam_size=1, min_decoding_length=0, max_decoding_length=8)
    assert [r.hypotheses[0].ids for r in results] == [greedy(model, each[None]) for each in memory]


def test_numpy_arrays_need_no_check_where_nothing_is_joined():
    model = made("plain", 3)

    def arrays(part):
        if isinstance(part, torch.nn.LSTM):
            return [tuple(each.detach().numpy() for each in layer) for layer in part.all_weights]
        found = tuple(each.detach().numpy() for each in part.parameters())
        return found if found[1:] else found[0]

    module = Seq2Seq.from_modules(
        **{role: arrays(part) for role, part in model.roles().items()}, **IDS
    )
    logits = module(module.encode([[5, 6]]), torch.tensor([[7, 8]]))
    torch.testing.assert_close(
        logits[0], model(torch.tensor([[5, 6]]), torch.tensor([[1, 7]]))[:, 0]
    )
    assert module.config.bridge == "none"


def test_a_model_that_does_not_match_is_refused():
    model, other = made("joint", 1), made("joint", 1)
    roles = model.roles() | IDS
    for changes, message in [
        ({}, "pass check"),
        ({"check": model, "attention": [other.joint, model.v]}, "no wiring"),
        ({"check": lambda source, inputs: model(source.flip(1), inputs)}, "no wiring"),
        ({"check": lambda source, inputs: model(source, inputs)[1:]}, "shape"),
        ({"check": model, "output": torch.nn.Linear(5, handwritten.TARGETS)}, "widths"),
        ({"check": model, "rnn": torch.nn.RNNCell(32, 16)}, "GRU or LSTM"),
    ]:
        with pytest.raises(ModelError, match=message):
            Seq2Seq.from_modules(**roles | changes)
    training = handwritten.PlainLstm()
    with pytest.raises(ModelError, match="eval"):
        Seq2Seq.from_modules(**training.roles(), **IDS, check=training)


def test_compare_shows_the_first_difference():
    translator, lines = Translator(), ["Merci.", "Il fait froid.", "Où est la gare ?", "Oui."]

    def theirs(line):
        return translator.translate(line).text.replace("cold", "warm")

    comparison = pys2s.compare(theirs, translator, lines)
    assert comparison.identical == 0.75 and comparison.first_difference[:2] == (1, 1)
    assert "warm" in str(comparison) and comparison.speed_up > 0


def test_tokenizers_take_the_models_special_ids():
    source = pys2s.Tokenizer("whitespace", ["<pad>", "x", "y", "z", "</s>"])
    target = pys2s.Tokenizer("whitespace", ["<pad>", "<s>", "</s>", "a", "b"])
    module = Seq2Seq.from_modules(
        encoder=nn.GRU(5, 3),
        rnn=nn.GRU(5, 3),
        output=nn.Linear(3, 5),
        pad_id=0,
        **IDS,
        source_tokenizer=source,
        target_tokenizer=target,
    )
    assert module.source_tokenizer.encode(["x y z </s>"]) == [[1, 2, 3, 0]]
    assert module.target_tokenizer.decode([[3, 4, 2]]) == ["a b"]
