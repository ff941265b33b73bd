"""Small models with random or hand-set weights."""

import copy
import dataclasses
import random

import torch

from pys2s import ModelError, beam_search
from pys2s.nn import DecoderConfig, EncoderConfig, ModelConfig, Seq2Seq, preset_config

PRESETS = ["luong", "bahdanau", "conditional", "cho", "sutskever"]
IMPOSSIBLE = -1e4


def lively(config, eos_bias=1.0):
    """Weights large enough that every input matters, and sentences end at different steps."""
    module = Seq2Seq(config).eval()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.normal_(std=1.5 / parameter.shape[-1] ** 0.5 if parameter.ndim == 2 else 0.2)
        module.decoder.embedding.weight.normal_(std=0.4)
        module.decoder.output.bias[config.eos_id] = eos_bias
    return module


def preset(name, vocab_size=30, embedding_size=16, hidden_size=24, score=None):
    return lively(preset_config(name, vocab_size, embedding_size, hidden_size, score))


def sentences(count, vocab_size=30, longest=7, seed=0):
    rng = random.Random(seed)
    return [
        [rng.randrange(vocab_size) for _ in range(rng.randint(1, longest))] for _ in range(count)
    ]


def random_config(seed, sizes=None):
    """Any valid setting of the switches, with aligned sizes for even seeds."""
    rng = random.Random(seed)
    pick = rng.choice
    sizes = sizes or ((8, 16, 24) if seed % 2 == 0 else (3, 8, 13, 33))
    while True:
        encoder = EncoderConfig(
            30,
            pick(sizes),
            pick(sizes),
            pick(("gru", "lstm")),
            pick((1, 2)),
            pick(("forward", "joined", "summed")),
            suffix_ids=pick(((), (3,))),
            prefix_ids=pick(((), (2,))),
            layer_norm=seed % 3 == 0,
        )
        try:
            decoder = DecoderConfig(
                pick((11, 30, 150)),
                pick(sizes),
                pick(sizes),
                pick(("gru", "lstm")),
                pick((1, 2, 3)),
                memory_size=encoder.output_size,
                score=pick(("none", "dot", "additive")),
                attention_size=pick(sizes),
                project_keys=pick((True, False)),
                attend=pick(("before", "between", "after")),
                feed=pick(("none", "context", "readout")),
                readout=pick(("none", "linear", "tanh", "maxout")),
                readout_size=pick(sizes),
                readout_context=pick((True, False)),
                readout_embedding=pick((True, False)),
            )
            start, bridge = (
                pick(("zeros", "last", "mean")),
                pick(("none", "linear", "tanh", "relu")),
            )
            if seed % 4 == 3:
                conditional = {"attend": "between", "score": "additive", "feed": "none"}
                decoder = dataclasses.replace(decoder, layer_norm=True, **conditional)
            return ModelConfig(
                decoder, encoder, start, bridge, bos_id=pick((2, None, 3)), pad_id=pick((1, None))
            )
        except ModelError:
            continue


def bigram(logits, first, **ids):
    """A model whose logits are `logits[previous token]`, and `first` at the first step.

    Its update gate is shut, so its state is the previous token, one-hot. EOS is token 0.
    """
    size = len(first)
    config = ModelConfig(
        DecoderConfig(size, size, size),
        EncoderConfig(4, 1, 1),
        **{"eos_id": 0, "bos_id": None, "pad_id": None} | ids,
    )
    module = Seq2Seq(config).eval()
    decoder, first = module.decoder, torch.tensor(first, dtype=torch.float32)
    with torch.no_grad():
        for parameter in decoder.parameters():
            parameter.zero_()
        decoder.embedding.weight.copy_(torch.eye(size))
        decoder.cells[0].bias_ih[size : 2 * size] = -50
        decoder.cells[0].weight_ih[2 * size :] = 50 * torch.eye(size)
        decoder.output.bias.copy_(first)
        decoder.output.weight.copy_((torch.as_tensor(logits, dtype=torch.float32) - first).T)
    return module


def stepped(modules, sources, device="cpu", lm=None, search=beam_search, **options):
    """Decodes with `beam_search`, as the modules' own author would."""
    modules = [copy.deepcopy(module).to(device) for module in modules]
    config = modules[0].config

    def step(tokens, states, memories):
        outputs = [
            each.decoder.step(each.decoder.embedding(tokens), state, memory)
            for each, state, memory in zip(modules, states, memories, strict=True)
        ]
        logits = [each.decoder.output(out[0]) for each, out in zip(modules, outputs, strict=True)]
        return logits if logits[1:] else logits[0], [out[1] for out in outputs], outputs[0][2]

    def lm_step(tokens, state):
        features, state, _ = lm.decoder.step(lm.decoder.embedding(tokens), state, None)
        return lm.decoder.output(features), state

    with torch.no_grad():
        memories, states = zip(*(module.encode(sources) for module in modules), strict=True)
        if lm:
            lm = copy.deepcopy(lm).to(device)
            options["lm"] = (lm_step, lm.encode(sources)[1])
    limits = [config.length_limit(len(source)) for source in sources]
    options = {"min_decoding_length": 1, "max_decoding_length": limits} | options
    return search(
        step,
        states,
        config.bos_id,
        config.eos_id,
        pad_id=config.pad_id,
        constants=memories,
        **options,
    )


OUTLIERS = ["none", "weights", "column", "row", "whole matrix", "bias"]


def with_outliers(seed):
    """A random architecture in which a few values are 10 to 1,000 times too large.

    Its vocabulary is large enough to be screened. The kind of outlier goes by the seed.
    """
    rng, config = random.Random(seed), random_config(seed, (24, 40, 64, 100))
    config = dataclasses.replace(
        config, decoder=dataclasses.replace(config.decoder, vocab_size=700)
    )
    torch.manual_seed(seed)
    module, kind = lively(config), OUTLIERS[seed % len(OUTLIERS)]
    tensors = [each.data for each in module.parameters() if (each.ndim == 1) == (kind == "bias")]
    for tensor in rng.sample(tensors, 0 if kind == "none" else rng.randint(1, 3)):
        factor = 10 ** rng.uniform(1, 3)
        if kind in ("weights", "bias"):
            tensor.view(-1)[[rng.randrange(tensor.numel()) for _ in range(3)]] *= factor
        elif kind == "column":
            tensor[:, rng.randrange(tensor.size(1))] *= factor
        elif kind == "row":
            tensor[rng.randrange(len(tensor))] *= factor
        else:
            tensor *= factor**0.5
    return module
