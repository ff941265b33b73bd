"""`generate` uses the native engine exactly when that gives `model.generate`'s answer."""

import copy
import functools
import gc
import weakref

import pytest
import torch
from torch import nn

from pys2s import InputError
from pys2s.devices.selection import open_backend
from pys2s.engine.engine import Engine

transformers = pytest.importorskip("transformers")
from pys2s.integrations import live_model  # noqa: E402
from pys2s.integrations.transformers import generate  # noqa: E402

FAMILIES = ("marian", "bart", "mbart", "m2m_100", "t5", "mt5")
VOCABULARY, PAD, EOS = 23, 1, 2
MASK = (torch.arange(7) < torch.tensor([7, 2, 5, 1, 6])[:, None]).long()
IDS = torch.randint(3, VOCABULARY, MASK.shape, generator=torch.Generator().manual_seed(0))
IDS = IDS.where(MASK.bool(), PAD)
INPUTS = {"input_ids": IDS, "attention_mask": MASK, "max_new_tokens": 9}
LEFT_PADDED = {"input_ids": IDS.flip(1), "attention_mask": MASK.flip(1)}


@functools.cache
@torch.no_grad()
def shared_model(family):
    """Returns a family's model with every tensor random. A test that changes it takes a copy."""
    settings = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "eos_token_id": EOS, "d_model": 18}
    settings["decoder_start_token_id"] = PAD if family in ("marian", "t5", "mt5") else EOS
    if family in ("t5", "mt5"):
        settings |= {"num_heads": 3, "d_kv": 5, "d_ff": 21, "num_layers": 2}
    else:
        settings |= {"max_position_embeddings": 24, "forced_eos_token_id": None}
        for side, layers, heads in (("encoder", 1, 2), ("decoder", 2, 3)):
            settings[f"{side}_layers"] = layers
            settings[f"{side}_attention_heads"] = heads
            settings[f"{side}_ffn_dim"] = 21
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    for name, tensor in model.state_dict().items():
        # With gains of one sign, a tied model would only repeat its last token.
        tensor.normal_(std=1 if "norm.weight" in name else 0.3)
    return model


def own_model(family):
    return copy.deepcopy(shared_model(family))


@pytest.fixture
def engines(monkeypatch):
    """The engine of each native search so far."""
    used, submit = [], Engine.submit
    monkeypatch.setattr(Engine, "submit", lambda *given: used.append(given[0]) or submit(*given))
    return used


@pytest.fixture
def check(engines):
    """A function that compares `generate` with `model.generate`, and says which path ran.

    It computes in float32, because random models have many near-ties.
    """

    def check(model, compute_type="float32", **settings):
        given = INPUTS | {"num_beams": 3, "return_dict_in_generate": True} | settings
        searches = len(engines)
        ours = generate(model, compute_type=compute_type, **given)
        theirs = model.generate(**given, output_scores=True)
        assert type(ours) is type(theirs)
        assert ours.sequences.tolist() == theirs.sequences.tolist()
        if given["num_beams"] > 1:
            scores = ours.sequences_scores, theirs.sequences_scores
            error = 1e-5 if compute_type == "float32" else 1e-3
            torch.testing.assert_close(*scores, atol=error, rtol=error)
        return "native" if len(engines) > searches else "transformers"

    return check


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 1},
        {"num_beams": 1, "early_stopping": "never", "min_length": 4, "forced_bos_token_id": 7},
        {"num_beams": 4, "num_return_sequences": 3, "length_penalty": 2.0, "early_stopping": True},
        {"early_stopping": "never", "pad_token_id": 5},
        {"length_penalty": -0.5, "eos_token_id": [EOS, 4, 7], "min_new_tokens": 2},
        {"forced_bos_token_id": 7, "forced_eos_token_id": EOS, "min_length": 4},
        {"forced_bos_token_id": 7, "forced_eos_token_id": EOS, "renormalize_logits": True},
        {"bad_words_ids": [[3], [EOS], [8, 9], [12, 12]], "suppress_tokens": [6, 14]},
        {"no_repeat_ngram_size": 2, "suppress_tokens": [PAD], "forced_bos_token_id": 7},
        {"bad_words_ids": [[PAD]], "renormalize_logits": True, "forced_eos_token_id": EOS},
        {"bad_words_ids": [[PAD]], "num_return_sequences": 3, "decoder_start_token_id": 9},
        {"max_new_tokens": None, "max_length": 5, "min_length": 8, "forced_eos_token_id": EOS},
        {"max_new_tokens": 2, "forced_bos_token_id": 7, "forced_eos_token_id": EOS},
    ],
)
@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_the_engine_gives_the_same_tokens_padding_and_scores(check, family, settings):
    assert check(shared_model(family), **settings) == "native"


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("t5", {"repetition_penalty": 1.5}),
        ("t5", {"no_repeat_ngram_size": 2}),
        ("bart", {"no_repeat_ngram_size": 1}),
        ("bart", {"bad_words_ids": [[EOS, token] for token in range(3, 20)]}),
        ("bart", {"begin_suppress_tokens": list(range(3, 20))}),
        ("bart", {"forced_eos_token_id": 5}),
        ("bart", {"forced_bos_token_id": 7, "bad_words_ids": [[7]]}),
        ("bart", {"forced_bos_token_id": EOS, "num_beams": 1}),
        ("bart", {"forced_bos_token_id": 7, "forced_eos_token_id": EOS, "max_new_tokens": 1}),
        ("marian", {"renormalize_logits": True, "bad_words_ids": [[PAD], [5]]}),
        ("marian", {"renormalize_logits": True, "min_new_tokens": 3}),
        ("t5", {"do_sample": True, "top_k": 1, "num_beams": 1}),
        ("t5", {"prefix_allowed_tokens_fn": lambda sentence, ids: [EOS, 3 + sentence, 12, 13]}),
        ("t5", {"logits_processor": [transformers.SuppressTokensLogitsProcessor(range(3, 15))]}),
        ("t5", {"decoder_input_ids": IDS[:, :1]}),
        ("t5", {"decoder_start_token_id": [3, 4, 5, 6, 7]}),
        ("t5", {"input_ids": None, "inputs_embeds": torch.linspace(-1, 1, 630).view(5, 7, 18)}),
        ("t5", {"attention_mask": None}),
        ("t5", {"attention_mask": MASK * torch.tensor([1, 1, 0, 1, 1, 1, 1])}),
        ("bart", LEFT_PADDED),
        ("m2m_100", {"attention_mask": torch.ones_like(MASK), "input_ids": IDS.flip(1)}),
        ("m2m_100", {"use_cache": False}),
    ],
)
def test_what_the_engine_would_do_differently_runs_in_transformers(check, family, settings):
    assert check(shared_model(family), **settings) == "transformers"


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("t5", LEFT_PADDED),
        ("t5", {"input_ids": IDS[:1], "attention_mask": None, "use_cache": False}),
        ("bart", {"attention_mask": MASK.bool(), "input_ids": IDS.int()}),
        ("bart", {"no_repeat_ngram_size": 2, "max_new_tokens": 24}),
    ],
)
def test_harmless_variations_stay_native(check, family, settings):
    assert check(shared_model(family), **settings) == "native"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_that_was_saved_and_loaded_runs_natively(check, family, tmp_path):
    own_model(family).save_pretrained(tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert check(model, "default", max_new_tokens=3) == "native"


def test_an_encoder_output_is_used():
    model = shared_model("t5")
    states = torch.linspace(-1, 1, 630).view(5, 7, 18).sin()

    def run(function):
        encoded = transformers.modeling_outputs.BaseModelOutput(states)
        return function(**INPUTS, encoder_outputs=encoded)

    assert run(functools.partial(generate, model)).equal(run(model.generate))


def test_positional_arguments_and_the_models_own_config(engines):
    model = own_model("bart")
    model.generation_config.update(num_beams=2, num_return_sequences=2, forced_bos_token_id=7)
    config = transformers.GenerationConfig(max_new_tokens=6)
    assert generate(model, IDS[:1], config).equal(model.generate(IDS[:1], config))
    assert engines


def test_transformers_encoder_does_not_run(monkeypatch):
    model = shared_model("bart")
    expected = model.generate(**INPUTS)
    monkeypatch.setattr(nn.functional, "linear", None)
    assert generate(model, **INPUTS).equal(expected)


def test_one_engine_serves_every_search_and_goes_with_the_model(check, engines):
    model = own_model("bart")
    check(model)
    check(model, num_beams=1, forced_bos_token_id=7)
    assert engines[0] is engines[1]
    engine = weakref.ref(engines[0])
    engines.clear()
    del model
    gc.collect()
    gc.collect()  # the first freed the model, and with it the last reference to the engine
    assert engine() is None


def test_the_compute_type_and_torchs_threads_are_followed(engines, monkeypatch):
    model = own_model("t5")
    for compute_type, threads in (("float32", 1), ("int8", 1), ("int8", 2)):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        generate(model, **INPUTS, compute_type=compute_type)
        assert engines[-1].backend.description.startswith(compute_type)
        assert engines[-1].workers == threads
    with pytest.raises(InputError, match="compute_type"):
        generate(model, **INPUTS, compute_type="int4")


def fused_step(model):
    model(IDS, MASK, labels=IDS).loss.backward()
    torch.optim.Adam(model.parameters(), lr=0.05, fused=True).step()


def layer(model):
    return model.model.decoder.layers[1]


def swap_rows(model):
    layer(model).fc1.weight.data[[0, 1]] = layer(model).fc1.weight.data[[1, 0]]


def move_and_spoil_the_old_memory(model):
    old = model.lm_head.weight.data
    model.lm_head.weight.data = old.clone()
    old.zero_()


WEIGHT_CHANGES = {
    "fused optimiser": fused_step,
    "swapped rows": swap_rows,
    "data": lambda model: layer(model).fc2.weight.data.neg_(),
    "buffer": lambda model: model.final_logits_bias.data.neg_(),
    "untied": lambda model: setattr(model.lm_head, "weight", nn.Parameter(-model.lm_head.weight)),
    "transposed": lambda model: layer(model).self_attn.v_proj.weight.data.t_().neg_(),
    "moved": move_and_spoil_the_old_memory,
    "shared memory": lambda model: model.share_memory(),
    "resized": lambda model: model.resize_token_embeddings(VOCABULARY + 4, mean_resizing=False),
}


@pytest.mark.parametrize("change", WEIGHT_CHANGES)
def test_changed_weights_are_used(check, change):
    model = own_model("bart")
    assert check(model) == "native"
    WEIGHT_CHANGES[change](model)
    assert check(model) == "native"


@pytest.mark.parametrize("threads", [1, 2])
def test_a_change_of_one_bit_is_seen(engines, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    model = own_model("bart")
    generate(model, **INPUTS)
    generate(model, **INPUTS)
    layer(model).fc2.bias.data.view(torch.int32)[-1] ^= 1
    generate(model, **INPUTS)
    assert engines[0] is engines[1] is not engines[2]


class Adapted(nn.Linear):
    """A layer with a term of low rank, as LoRA adds."""

    def forward(self, x):
        return super().forward(x) + x.sum(-1, keepdim=True) * torch.arange(self.out_features).sin()


def subclass(model):
    model.__class__ = type("Subclass", (type(model),), {})


MODEL_CHANGES = {
    "hook": lambda model: layer(model).fc1.register_forward_hook(lambda _, x, y: -y),
    "pre-hook": lambda model: layer(model).fc1.register_forward_pre_hook(lambda _, x: -x[0]),
    "adapter": lambda model: setattr(layer(model).fc1, "__class__", Adapted),
    "wrapper": lambda model: setattr(
        layer(model), "fc1", nn.Sequential(layer(model).fc1, nn.Tanh())
    ),
    "parametrization": lambda model: nn.utils.parametrizations.weight_norm(layer(model).fc1),
    "activation": lambda model: setattr(layer(model), "activation_fn", nn.ReLU()),
    "no bias": lambda model: setattr(layer(model).fc1, "bias", None),
    "fewer layers": lambda model: model.model.decoder.layers.pop(1),
    "attribute": lambda model: setattr(layer(model).final_layer_norm, "eps", 1.0),
    "method": lambda model: setattr(model, "get_encoder", model.get_encoder),
    "config": lambda model: setattr(model.config, "activation_function", "relu"),
    "subclass": subclass,
    "float64": lambda model: model.double(),
}


@pytest.mark.parametrize("change", MODEL_CHANGES)
def test_a_model_that_is_no_longer_plain_runs_in_transformers(check, change):
    model = own_model("bart")
    assert check(model) == "native"
    MODEL_CHANGES[change](model)
    assert check(model) == "transformers"


def test_a_patched_class_runs_in_transformers(check, monkeypatch):
    monkeypatch.setattr(nn.LayerNorm, "forward", lambda self, x: x.tanh())
    assert check(shared_model("bart")) == "transformers"


def test_a_config_entry_that_is_read_at_each_call_is_followed(check):
    model = own_model("t5")
    assert check(model) == "native"
    model.config.scale_decoder_outputs = False
    assert check(model) == "native"


def test_edited_sinusoids_run_in_transformers(check):
    model = own_model("m2m_100")
    assert check(model) == "native"
    model.model.encoder.embed_positions.weights.neg_()
    assert check(model) == "transformers"


def test_global_hooks_autocast_and_dropout_run_in_transformers(check, engines):
    model = own_model("bart")
    with nn.modules.module.register_module_forward_hook(
        lambda module, x, y: -y if module is model.lm_head else y
    ):
        assert check(model) == "transformers"
    with torch.autocast("cpu"):
        generate(model, **INPUTS)
    generate(model.train(), **INPUTS)
    assert not engines
    assert check(model.eval()) == "native"


def test_real_t5(check):
    name = "google-t5/t5-small"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    lines = ["Good morning.", "The train to Berlin leaves at nine.", "She declined to comment."]
    prompts = [f"translate English to German: {line}" for line in lines]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    assert check(model, "default", **inputs, num_beams=4, max_new_tokens=30) == "native"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_model_on_cuda_runs_natively_in_its_own_type(cuda, engines, monkeypatch, dtype):
    if cuda.name == "emulator":
        # The emulator's tensors are on the CPU.
        monkeypatch.setitem(live_model._TYPES, "cpu", live_model._TYPES["cuda"])
        monkeypatch.setattr(
            "pys2s.integrations.transformers.open_backend",
            lambda _, *rest: open_backend("cuda", *rest),
        )
    model = own_model("bart").to(cuda.tensors, dtype)
    inputs = {
        "input_ids": INPUTS["input_ids"].to(cuda.tensors),
        "attention_mask": INPUTS["attention_mask"].to(cuda.tensors),
    } | {
        "max_new_tokens": 3,
        "num_beams": 1,
    }
    for forced in (7, 9):
        model.final_logits_bias.data[0, forced] = 10 * forced
        assert generate(model, **inputs, compute_type="float32").equal(model.generate(**inputs))
    assert len(set(engines)) == 2 and str(dtype).endswith(engines[0].backend.description.split()[0])
