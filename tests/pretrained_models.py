"""Tiny seeded Transformers of each pretrained family, with transformers as their reference."""

import copy
import functools
import json
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers

from pys2s.errors import ModelError
from pys2s.model.pretrained import PretrainedModel
from pys2s.pretrained.hub import find_folder
from tests import pretrained_tokenizers
from tests.pretrained_tokenizers import embedding_sizes, save_tokenizer

FAMILIES = (*pretrained_tokenizers.FAMILIES, "flan", "flan-tied")
MAX_POSITIONS = 96
LINES = (
    "The quick brown fox jumps.",
    "Où est la gare ?",
    "a",
    "Les enfants jouaient dans le jardin",
    "She bought 12 apples at the market!",
)

# Our options that choose the languages, and the codes that transformers has for them.
_LANGUAGES = {
    "marian-multi": ({"target_language": "de"}, None, None),
    "mbart": ({"source_language": "en", "target_language": "de"}, "en_XX", "de_DE"),
    "mbart50": ({"source_language": "fr", "target_language": "de"}, "fr_XX", "de_DE"),
    "m2m100": ({"source_language": "fr", "target_language": "de"}, "fr", "de"),
    "nllb": ({"source_language": "fr", "target_language": "de"}, "fra_Latn", "deu_Latn"),
}
_FOLDERS = tempfile.TemporaryDirectory()


@dataclass
class Seeded:
    """A saved model, and what transformers makes of it."""

    family: str
    folder: Path
    module: Any
    tokenizer: Any
    languages: dict[str, str]  # the options that our calls need
    start_id: int
    forced: list[int]  # what every output begins with
    _answers: dict = field(default_factory=dict, init=False)

    @property
    def eos_id(self):
        return self.module.config.eos_token_id

    def source_ids(self, line):
        """Returns all that the encoder reads for a line."""
        target = ">>deu<< " if self.family == "marian-multi" else ""
        return self.tokenizer(target + line).input_ids

    @functools.cached_property
    def loaded(self):
        """The folder as we read it."""
        return PretrainedModel.load(self.folder)

    def forward(self, source_ids, ids):
        """Returns the log-probability of each output id, and the attention that we report."""
        key = (tuple(source_ids), tuple(ids))
        if key not in self._answers:
            self._answers[key] = self._forward(source_ids, ids)
        return self._answers[key]

    @torch.no_grad()
    def _forward(self, source_ids, ids):
        result = self.module(
            torch.tensor([source_ids]),
            decoder_input_ids=torch.tensor([[self.start_id, *self.forced, *ids[:-1]]]),
            output_attentions=True,
        )
        log_probs = result.logits[0, len(self.forced) :].log_softmax(-1)
        layer = result.cross_attentions[max(len(result.cross_attentions) - 2, 0)]
        return log_probs[range(len(ids)), ids].numpy(), layer[0].mean(0)[len(self.forced) :].numpy()

    def generate(self, lines, **settings):
        """Returns the ids of each line's hypotheses, and their scores, which are None if greedy."""
        sources = [torch.tensor(self.source_ids(line)) for line in lines]
        pad = functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        result = self.module.generate(
            pad(sources, padding_value=self.module.config.pad_token_id),
            attention_mask=pad(list(map(torch.ones_like, sources))),
            decoder_start_token_id=self.start_id,
            forced_bos_token_id=self.forced[0] if self.forced else None,
            return_dict_in_generate=True,
            output_scores=True,
            **settings,
        )
        outputs = result.sequences[:, 1 + len(self.forced) :].tolist()
        outputs = [ids[: [*ids, self.eos_id].index(self.eos_id) + 1] for ids in outputs]
        scores = getattr(result, "sequences_scores", None)
        return outputs, None if scores is None else scores.tolist()

    def copy_to(self, folder, config=(), generation=()):
        """Copies the model's folder, with some entries of its two configs changed."""
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        for name, changes in (("config.json", config), ("generation_config.json", generation)):
            path = folder / name
            path.write_text(json.dumps(json.loads(path.read_text()) | dict(changes)))
        return folder


@functools.cache
def seeded_model(family, seed=0, **changes):
    """Returns a family's model, which tests share. `changes` replace entries of its config."""
    folder = Path(tempfile.mkdtemp(dir=_FOLDERS.name))
    tokenizer_folder, tokenizer = _tokenizer("t5" if family.startswith("flan") else family)
    shutil.copytree(tokenizer_folder, folder, dirs_exist_ok=True)
    module = random_module(_config(family, tokenizer, changes), seed, family in ("flan", "mt5"))
    module.save_pretrained(folder)
    if family.startswith("marian"):
        # We leave the padding out before the softmax, and so must the reference.
        module.final_logits_bias[0, module.config.pad_token_id] = -1e9

    languages, source, target = _LANGUAGES.get(family, ({}, None, None))
    start_id, forced = module.config.decoder_start_token_id, []
    if source:
        tokenizer.src_lang = source
        token = f"__{target}__" if family == "m2m100" else target
        forced = [tokenizer.convert_tokens_to_ids(token)]
    if family == "mbart":
        start_id = forced.pop()
    if family == "bart":
        forced = [tokenizer.bos_token_id]
    return Seeded(family, folder, module, tokenizer, languages, start_id, forced)


@functools.cache
def _tokenizer(family):
    folder = Path(_FOLDERS.name, family)
    return folder, save_tokenizer(family, folder)


def _config(family, tokenizer, changes):
    source_size, target_size = embedding_sizes(tokenizer)
    eos, pad = tokenizer.eos_token_id, tokenizer.pad_token_id
    settings = {"vocab_size": source_size, "eos_token_id": eos, "pad_token_id": pad}
    if family in ("t5", "mt5", "flan", "flan-tied"):
        settings |= {
            "vocab_size": source_size + 5,  # as in real models, some rows have no token
            "decoder_start_token_id": pad,
            "d_model": 37,
            "num_heads": 3,
            "d_kv": 11,
            "d_ff": 53,
            "num_layers": 4,
            "num_decoder_layers": 3,
        }
        if family == "mt5":
            settings |= {
                "d_model": 70,
                "d_ff": 55,
                "num_heads": 2,
                "d_kv": 64,
                "num_decoder_layers": 1,
            }
            return transformers.MT5Config(**settings | changes)
        if family != "t5":
            settings |= {
                "feed_forward_proj": "gated-gelu",
                "tie_word_embeddings": family == "flan-tied",
                "relative_attention_num_buckets": 10,
                "relative_attention_max_distance": 20,
            }
        return transformers.T5Config(**settings | changes)

    settings |= {
        "decoder_start_token_id": eos,
        "forced_eos_token_id": eos,
        "max_position_embeddings": MAX_POSITIONS,
        "d_model": 42,
        "encoder_layers": 2,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 67,
        "decoder_layers": 3,
        "decoder_attention_heads": 3,
        "decoder_ffn_dim": 29,
        "scale_embedding": family != "bart",
    }
    if family.startswith("marian"):
        settings |= {
            "decoder_start_token_id": pad,
            "decoder_vocab_size": target_size,
            "share_encoder_decoder_embeddings": family != "marian-separate",
            "activation_function": "swish" if family == "marian" else "relu",
        }
    if family in ("marian-multi", "nllb"):
        settings |= {"d_model": 75, "encoder_attention_heads": 5}
    if family in ("m2m100", "nllb"):
        del settings["forced_eos_token_id"]
        return transformers.M2M100Config(**settings | changes)
    if family.startswith("marian"):
        return transformers.MarianConfig(**settings | changes)
    kind = transformers.BartConfig if family == "bart" else transformers.MBartConfig
    return kind(**settings | changes)


@torch.no_grad()
def random_module(config, seed=0, untied=False):
    """Returns a model with every tensor random, whose outputs depend on their sources and end."""
    torch.manual_seed(seed)
    module = transformers.AutoModelForSeq2SeqLM.from_config(
        copy.deepcopy(config), attn_implementation="eager"
    ).eval()
    if untied:
        module.lm_head.weight = torch.nn.Parameter(module.lm_head.weight.clone())
    if config.model_type == "bart":
        module.generation_config.forced_bos_token_id = config.bos_token_id
    scales_output = getattr(config, "scale_decoder_outputs", False)
    for name, tensor in module.named_parameters():
        if "norm" in name and name.endswith("weight"):
            # With gains of one sign, a tied model would only repeat its last token.
            tensor.normal_(1, 0.2).mul_(torch.randn_like(tensor).sign())
        elif "embed_positions" in name and config.model_type == "marian":
            continue  # The sinusoids are not saved.
        elif "relative_attention_bias" in name:
            tensor.normal_(0, 1)
        elif tensor.ndim == 1:
            tensor.normal_(0, 0.1)
        elif any(part in name for part in ("shared", "embed_", "lm_head")):
            tensor.normal_(0, 2 if scales_output else 2 * config.d_model**-0.5)
        else:
            # T5 does not scale its scores, so its queries must be smaller.
            gain = config.d_kv**-0.5 if name.endswith(".q.weight") else 1
            tensor.normal_(0, gain * tensor.shape[1] ** -0.5)
    if hasattr(module, "final_logits_bias"):
        module.final_logits_bias.normal_(0, 0.5)
    _make_eos_likely(module)
    return module


def _make_eos_likely(module):
    """Moves EOS's output row until EOS is the best token at about one step in four."""
    eos, head = module.config.eos_token_id, module.lm_head
    sources, targets = torch.randint(3, 100, (2, 8, 12))
    features = []
    hook = head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
    logits = module(sources, decoder_input_ids=targets).logits
    hook.remove()
    own = logits[..., eos].clone()
    logits[..., eos] = -torch.inf
    mean = features[0].mean((0, 1))
    head.weight[eos] += (logits.amax(-1) - own).quantile(1 / 4) * mean / mean.square().sum()


def real_folder(model_id):
    """Returns the folder of a model on the Hub, or skips the test if it cannot be had."""
    try:
        return find_folder(model_id)
    except ModelError as error:
        pytest.skip(str(error))


def best_ids(translations):
    return [translation.hypotheses[0].ids for translation in translations]
