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


def test_parts_may_be_numpy_arrays():
    model = made("plain", 3)

    def arrays(part):
        if isinstance(part, torch.nn.LSTM):
            return [tuple(each.detach().numpy() for each in layer) for layer in part.all_weights]
        found = tuple(each.detach().numpy() for each in part.parameters())
        return found if found[1:] else found[0]

    module = Seq2Seq.from_modules(
        **{role: arrays(part) for role, part in model.roles().items()}, **IDS, check=model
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
    encoder, rnn, output, one_hot = nn.GRU(5, 3), nn.GRU(5, 3), nn.Linear(3, 5), torch.eye(5)
    module = Seq2Seq.from_modules(
        check=lambda x, y: output(rnn(one_hot[y[0]], encoder(one_hot[x[0]])[1])[0]),
        encoder=encoder,
        rnn=rnn,
        output=output,
        pad_id=0,
        **IDS,
        source_tokenizer=source,
        target_tokenizer=target,
    )
    assert module.source_tokenizer.encode(["x y z </s>"]) == [[1, 2, 3, 0]]
    assert module.target_tokenizer.decode([[3, 4, 2]]) == ["a b"]


def test_what_the_widths_do_not_show_is_found_or_refused():
    model = made("plain", 3)
    with pytest.raises(ModelError, match="pass check"):
        Seq2Seq.from_modules(**model.roles(), **IDS)

    def with_relu(source, inputs):
        state = model.encoder(model.source(source.T))[1]
        return model.out(model.decoder(model.target(inputs.T).relu(), state)[0])

    module = Seq2Seq.from_modules(**model.roles(), **IDS, check=with_relu)
    assert module.decoder.embedding.weight.equal(model.target.weight.relu())
    other_gate_order = [
        tuple(each.detach().roll(handwritten.SIZE, 0) for each in layer)
        for layer in model.decoder.all_weights
    ]
    with pytest.raises(ModelError, match="no wiring"):
        Seq2Seq.from_modules(**model.roles() | {"rnn": other_gate_order}, **IDS, check=model)


@pytest.mark.parametrize("bridged", [True, False])
@pytest.mark.parametrize("cell", [nn.GRU, nn.LSTM])
def test_a_decoder_that_only_starts_from_the_mean_of_the_users_memory(cell, bridged, tmp_path):
    embedding, rnn, output = nn.Embedding(19, 8), cell(8, 16), nn.Linear(16, 19)
    width, bridge = (24, nn.Linear(24, 16)) if bridged else (16, None)
    output.weight.data *= 8

    def model(memory, inputs):
        h = bridge(memory.mean(1)).tanh() if bridged else memory.mean(1)
        return output(rnn(embedding(inputs[0]), h if cell is nn.GRU else (h, 0 * h))[0])

    roles = {"embedding": embedding, "rnn": rnn, "output": output, "bridge": bridge}
    size = None if bridged else width
    Seq2Seq.from_modules(**roles, **IDS, memory_size=size, check=model).save(tmp_path / "m")
    memory, options = 3 * torch.randn(6, 4, width), {"beam_size": 1, "min_decoding_length": 0}
    results = Translator(tmp_path / "m").decode(memory, **options, max_decoding_length=8)
    assert [r.hypotheses[0].ids for r in results] == [greedy(model, each[None]) for each in memory]


def test_equal_widths_do_not_multiply_the_work():
    """Every order of every concatenation fits, but they share their cells' work."""
    model, calls = handwritten.FedLuong(16).eval(), []
    hook = nn.modules.module.register_module_forward_hook(
        lambda module, *_: calls.append(isinstance(module, nn.LSTMCell))
    )
    with hook:
        module = Seq2Seq.from_modules(**model.roles(), **IDS, check=model)
    assert module.config.decoder.feed == "readout" and sum(calls) < 300
