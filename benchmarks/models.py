"""Models with random weights, whose logits are spread as a trained model's are."""

import dataclasses
from typing import Any

import torch

from pys2s.model.config import ModelConfig
from pys2s.nn import Seq2Seq, preset_config
from pys2s.text.tokenizer import Tokenizer
from pys2s.training.vocabulary import SPECIAL_TOKENS

LARGE_VOCABULARY = 32_000
# These models never choose EOS, so every sentence runs to its limit.
LARGE_STEPS = 24


def random_model(config: ModelConfig, tokenizer: Tokenizer | None = None) -> Seq2Seq:
    """Returns a model with seeded random weights that never chooses EOS."""
    torch.manual_seed(0)
    size = config.decoder.vocab_size
    words = [*SPECIAL_TOKENS, *(f"w{i}" for i in range(len(SPECIAL_TOKENS), size))]
    tokenizer = tokenizer or Tokenizer("whitespace", words)
    module = Seq2Seq(config, tokenizer, tokenizer).eval().requires_grad_(False)
    for parameter in module.parameters():
        if parameter.ndim == 2:
            parameter.normal_(std=1.5 / parameter.size(1) ** 0.5)
    output = module.decoder.output
    output.weight.normal_(std=6 / output.in_features**0.5)
    output.bias.copy_(-torch.arange(1, size + 1).log())
    output.bias[config.eos_id] = -100
    return module


def large_model(hidden_size: int, vocabulary: int = LARGE_VOCABULARY) -> Seq2Seq:
    """Returns a random model with the bundled model's architecture."""
    return random_model(preset_config("luong", vocabulary, hidden_size, hidden_size, "additive"))


def with_cells(config: ModelConfig, **changes: Any) -> ModelConfig:
    """Returns the config with the same changes made to its encoder and its decoder."""
    assert config.encoder
    return dataclasses.replace(
        config,
        encoder=dataclasses.replace(config.encoder, **changes),
        decoder=dataclasses.replace(config.decoder, **changes),
    )
