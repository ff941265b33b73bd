"""`model.generate` on our search: transformers prepares the call, and we run the loop.

The model itself runs on the native engine where that gives the same answer, and else in
transformers.
"""

import dataclasses
import inspect
from typing import Any

from pys2s.extras import needs_extra

with needs_extra("torch"):
    import torch
    from torch import Tensor
with needs_extra("transformers"):
    import transformers
    from transformers import generation

from pys2s.devices.selection import COMPUTE_TYPES, open_backend
from pys2s.errors import DeviceError, InputError
from pys2s.integrations import native_search
from pys2s.integrations.live_model import live_model
from pys2s.pretrained.families import FAMILIES
from pys2s.results import Hypothesis
from pys2s.step_functions.api import beam_search
from pys2s.step_functions.setup import MAX_EOS
from pys2s.step_functions.state import Constants, map_tensors

_REFUSED_ARGUMENTS = (
    "assistant_model",
    "streamer",
    "synced_gpus",
    "stopping_criteria",
    "custom_generate",
    "cache",
    "past_key_values",
    "cache_params",
)
_REFUSED_EVEN_AT_ZERO = ("max_time", "logprob_threshold", "no_speech_threshold")
_REFUSED_SETTINGS = (
    *_REFUSED_EVEN_AT_ZERO,
    "return_token_timestamps",
    "token_healing",
    "output_scores",
    "output_logits",
    "output_attentions",
    "output_hidden_states",
    "stop_strings",
    "constraints",
    "force_words_ids",
    "dola_layers",
    "penalty_alpha",
    "low_memory",
    "prompt_lookup_num_tokens",
    "assistant_early_exit",
    "diversity_penalty",
)
# Any other input of the model is one that the native engine lacks.
_USUAL_MODEL_INPUTS = {
    "attention_mask",
    "encoder_outputs",
    "use_cache",
    *generation.utils.ALL_CACHE_NAMES,
}
# These treat each row by its own tokens alone. Any other may count on transformers' own layout, in
# which finished sentences stay.
_ROW_WISE = {
    "MinLengthLogitsProcessor",
    "MinNewTokensLengthLogitsProcessor",
    "NoRepeatNGramLogitsProcessor",
    "RepetitionPenaltyLogitsProcessor",
    "NoBadWordsLogitsProcessor",
    "SequenceBiasLogitsProcessor",
    "ForcedBOSTokenLogitsProcessor",
    "ForcedEOSTokenLogitsProcessor",
    "LogitNormalization",
    "SuppressTokensLogitsProcessor",
    "SuppressTokensAtBeginLogitsProcessor",
    "TopKLogitsWarper",
    "InfNanRemoveLogitsProcessor",
    "ExponentialDecayLengthPenalty",
    "TemperatureLogitsWarper",
    "TopPLogitsWarper",
    "MinPLogitsWarper",
    "TypicalLogitsWarper",
}


def generate(
    model: generation.GenerationMixin,
    *inputs: object,
    compute_type: str = "default",
    **arguments: object,
) -> Tensor | transformers.utils.ModelOutput:
    """Runs `model.generate` on our search, with the same arguments and results.

    A setting that it cannot honour is refused. `compute_type` is as for a `Translator`, and counts
    only if the model is in float32 and runs on the native engine.
    """
    given = inspect.signature(model.generate).bind(*inputs, **arguments).arguments | arguments
    for name in _REFUSED_ARGUMENTS:
        if given.get(name) not in (None, False, []):
            raise _unsupported(name)
    # transformers would stumble over some settings before it calls us.
    config, _ = model._prepare_generation_config(given.get("generation_config"), **_settings(given))
    _refuse_settings(_settings(vars(config)) | _settings(given))
    if compute_type not in COMPUTE_TYPES["cpu"]:
        raise InputError(
            f"compute_type must be one of {', '.join(COMPUTE_TYPES['cpu'])}, not {compute_type!r}"
        )
    output = _generate_natively(model, compute_type, inputs, arguments, given)
    if output is None:
        output = model.generate(*inputs, custom_generate=_decode, **arguments)
    return output


def _generate_natively(
    model: Any,
    compute_type: str,
    inputs: tuple[object, ...],
    arguments: dict[str, Any],
    given: dict[str, Any],
) -> Any:
    """Returns the result from the native engine, or None if it might not be transformers'.

    `given` has both the `inputs` and the `arguments` by name.
    """
    ids = given.get("input_ids") if given.get("inputs") is None else given["inputs"]
    if (
        model.config.model_type not in FAMILIES
        or not isinstance(ids, Tensor)
        or ids.device != model.device
    ):
        return None
    if given.get("logits_processor") or given.get("encoder_outputs") is not None:
        return None
    if not (live := live_model(model)):
        return None
    if model.dtype != torch.float32:
        compute_type = str(model.dtype).removeprefix("torch.")
    try:
        backend = open_backend(str(model.device), compute_type, torch.get_num_threads())
    except DeviceError:  # Our CUDA kernels were not built, or cannot run on this GPU.
        return None

    def decode(
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        config = generation_config
        _refuse_search(config, stopping_criteria)
        used = {name for name, value in model_kwargs.items() if value is not None}
        starts = input_ids.unique().tolist()
        if used - _USUAL_MODEL_INPUTS or input_ids.size(1) > 1 or len(starts) != 1:
            return None
        mask = given.get("attention_mask")
        sources = native_search.read_sources(live.config, ids, mask, config._pad_token_tensor)
        if sources is None or len(input_ids) != len(sources) * config.num_beams:
            return None
        found = native_search.search(
            model, live, backend, sources, starts[0], config, logits_processor
        )
        return found and _output(model, config, input_ids[:: config.num_beams], found)

    # Given a stand-in for its output, transformers prepares the call without running the encoder.
    stand_in = transformers.modeling_outputs.BaseModelOutput(torch.empty(len(ids), 0, 0))
    arguments = arguments | {"encoder_outputs": stand_in}
    return model.generate(*inputs, custom_generate=decode, **arguments)


def _settings(values: dict[str, Any]) -> dict[str, Any]:
    """Returns those of the values that may rule our search out."""
    names = (*_REFUSED_SETTINGS, "num_beam_groups", "cache_implementation")
    return {name: values[name] for name in names if name in values}


def _refuse_settings(settings: dict[str, Any]) -> None:
    for name in _REFUSED_SETTINGS:
        value = settings.get(name)
        if value or (value is not None and name in _REFUSED_EVEN_AT_ZERO):
            raise _unsupported(name)
    if (settings.get("num_beam_groups") or 1) > 1:
        raise _unsupported("num_beam_groups")
    if settings.get("cache_implementation") not in (None, "dynamic"):
        raise _unsupported("cache_implementation")


def _refuse_search(config: Any, stopping_criteria: Any) -> None:
    """Raises if we cannot run the search that transformers has prepared."""
    # A model's own `generate`, such as Whisper's, may have changed the config on the way here.
    _refuse_settings(vars(config) | {"cache_implementation": None})
    for criterion in stopping_criteria:
        if type(criterion) not in (generation.MaxLengthCriteria, generation.EosTokenCriteria):
            raise _unsupported(type(criterion).__name__)
    if config.do_sample and config.num_beams > 1:
        raise _unsupported("do_sample with num_beams above 1")
    if config._eos_token_tensor is not None and len(config._eos_token_tensor.unique()) > MAX_EOS:
        raise _unsupported(f"eos_token_id with more than {MAX_EOS} ids")


def _unsupported(name: str) -> InputError:
    return InputError(f"{name} is not supported: use model.generate")


def _decode(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> Any:
    """Runs the decoding loop; transformers calls it as `custom_generate`."""
    config, beams = generation_config, generation_config.num_beams
    _refuse_search(config, stopping_criteria)
    # The inputs come with each sentence repeated for its beams.
    sentences = torch.arange(0, len(input_ids), beams, device=input_ids.device)
    prompts = input_ids[sentences]
    state = _GenerationState(
        model, config, logits_processor, prompts, _take(model_kwargs, sentences, len(input_ids))
    )
    options: dict[str, Any] = {"beam_size": beams}
    if config.do_sample:
        options = {"sampling_temperature": 1.0, "seed": int(torch.randint(1 << 62, ()))}
    elif beams > 1:
        options["num_hypotheses"] = config.num_return_sequences
        options["length_penalty"] = config.length_penalty
        options["stopping"] = {True: "early", "never": "never"}.get(config.early_stopping, "usual")
    found = beam_search(
        _GenerationState.step,
        state,
        eos_id=config._eos_token_tensor,
        prompt=[[0]] * len(prompts),  # a stand-in, since the first step reads the whole prompts
        device=prompts.device,
        max_decoding_length=config.max_length - prompts.size(1),
        reorder=_GenerationState.reorder,
        normalize=beams == 1 or not logits_processor,
        drop_finished=all(_is_row_wise(each, len(input_ids), beams) for each in logits_processor),
        **options,
    )
    return _output(model, config, prompts, found)


def _is_row_wise(processor: Any, rows: int, beams: int) -> bool:
    """Returns whether a logits processor still works when finished sentences are dropped.

    A listed processor may still keep a value for each row, such as the length of its padding.
    """
    tensors = [each for each in vars(processor).values() if isinstance(each, Tensor) and each.ndim]
    keeps_rows = any(len(each) > 1 and len(each) in (rows, rows // beams) for each in tensors)
    return type(processor).__name__ in _ROW_WISE and not keeps_rows


class _GenerationState:
    """A transformers model's ids, cache and other inputs, as the state of `beam_search`."""

    def __init__(
        self, model: Any, config: Any, processor: Any, prompts: Tensor, kwargs: dict[str, Any]
    ) -> None:
        self._model = model
        self._config = config
        self._processor = processor
        self._ids = prompts
        self._kwargs = kwargs
        self._started = False
        self._sentences = torch.arange(len(prompts), device="cpu")
        self._constants: Constants | None = None

    @staticmethod
    def step(tokens: Tensor, state: "_GenerationState") -> tuple[Tensor, "_GenerationState"]:
        """Runs the model for one token, or first for the prompts, and applies the processors."""
        model = state._model
        if state._started:
            state._ids = torch.cat([state._ids, tokens[:, None]], 1)
            new = 1 if state._kwargs["use_cache"] else None
            inputs = model.prepare_inputs_for_generation(
                state._ids, next_sequence_length=new, **state._kwargs
            )
            outputs = model(**inputs, return_dict=True)
        else:
            outputs = model._prefill(state._ids, state._config, state._kwargs)
            state._started = True
        state._kwargs = model._update_model_kwargs_for_generation(
            outputs, state._kwargs, is_encoder_decoder=model.config.is_encoder_decoder
        )
        scores = outputs.logits[:, -1].float()
        if state._processor:
            # The ids stay where the caller put them, which need not be where the model is.
            scores = scores.to(state._ids.device)
            # transformers' processors get log-probabilities in a beam, and else logits.
            scores = state._processor(
                state._ids, scores.log_softmax(-1) if state._config.num_beams > 1 else scores
            )
        return scores, state

    def reorder(self, parents: Tensor) -> None:
        """Reorders the ids, the cache and the other inputs to follow the beam."""
        kwargs = self._kwargs
        rows = len(self._ids)
        cache = _find_cache(kwargs)
        has_cross_attention = isinstance(cache, transformers.EncoderDecoderCache) and self._started
        layers = cache.cross_attention_cache.layers if has_cross_attention else []
        layers = [layer for layer in layers if layer.get_seq_length()]
        self._ids = self._ids[parents.to(self._ids.device)]
        self._sentences = self._sentences[parents.cpu()]
        # The encoder's output and its keys and values are the same for all of a sentence's beams.
        constants = [
            kwargs.pop("encoder_outputs", None),
            [[each.keys, each.values] for each in layers],
        ]
        if self._started and not self._constants:
            self._constants = Constants(constants, 0, rows)
            self._sentences = parents.cpu()
        if self._constants:
            encoded, pairs = self._constants.follow(self._sentences)
        else:
            encoded, pairs = _take(constants, parents, rows)
        self._kwargs = _take(kwargs, parents, rows)
        if encoded is not None:
            self._kwargs["encoder_outputs"] = encoded
        for layer, pair in zip(layers, pairs, strict=True):
            layer.keys, layer.values = pair
        if cache is not None and self._started:
            (cache.self_attention_cache if has_cross_attention else cache).reorder_cache(parents)


def _find_cache(kwargs: dict[str, Any]) -> Any:
    """Returns the model's cache, or None. Its name depends on the model and library version."""
    for name in generation.utils.ALL_CACHE_NAMES:
        if (cache := kwargs.get(name)) is not None:
            if not isinstance(cache, transformers.Cache):
                raise _unsupported(f"a model whose {name} is a {type(cache).__name__}")
            return cache
    return None


def _take(tree: Any, index: Tensor, rows: int) -> Any:
    """Selects rows of the tensors in a tree. Caches are left to `reorder`."""

    def take(tensor: Tensor, dim: int) -> Tensor:
        if len(tensor) != rows:
            raise InputError(
                "this model has an input without a row for each sentence: use model.generate"
            )
        return tensor.index_select(0, index.to(tensor.device))

    if not isinstance(tree, dict):
        return map_tensors(take, tree, 0)
    return {
        name: map_tensors(take, value, 0) if isinstance(value, Tensor | dict) else value
        for name, value in tree.items()
    }


def _output(model: Any, config: Any, prompts: Tensor, found: list[list[Hypothesis]]) -> Any:
    """Returns the hypotheses in the form that `model.generate` would."""
    pad, eos = config._pad_token_tensor, config._eos_token_tensor
    is_beam_search = config.num_beams > 1
    wanted = config.num_return_sequences if is_beam_search else 1
    nothing = Hypothesis.empty(-torch.inf)
    hypotheses = [each for best in found for each in (best + [nothing] * wanted)[:wanted]]
    if eos is None:
        filler = -1
    elif pad is None or (is_beam_search and not pad):
        # transformers' beam search also pads with EOS where the padding id is 0.
        filler = int(eos[0])
    else:
        filler = int(pad)
    length = max(len(each.ids) for each in hypotheses)
    ids = prompts.new_tensor(
        [each.ids + [filler] * (length - len(each.ids)) for each in hypotheses]
    )
    sequences = torch.cat([prompts.repeat_interleave(wanted, 0), ids], 1)
    if not config.return_dict_in_generate:
        return sequences
    kind = "EncoderDecoder" if model.config.is_encoder_decoder else "DecoderOnly"
    prefix = "GenerateBeam" if is_beam_search else "Generate"
    output = getattr(generation, f"{prefix}{kind}Output")(sequences=sequences)
    if is_beam_search:
        scores = torch.tensor([each.score for each in hypotheses], device=prompts.device)
        return dataclasses.replace(output, sequences_scores=scores)
    return output
