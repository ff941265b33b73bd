"""Imports a Marian model of type s2s or amun, from its .npz file."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pys2s.convert.common import Settings, Weights, refuse_unless
from pys2s.convert.files import NO_FILES, TextFiles
from pys2s.convert.marian_text import add_vocabularies
from pys2s.errors import ModelError
from pys2s.model.config import DecoderConfig, EncoderConfig, ModelConfig
from pys2s.model.folder import Model
from pys2s.model.shapes import tied_names
from pys2s.model.storage import reading

_REQUIRED_SETTINGS = {
    "skip": False,
    "right-left": False,
    "enc-cell-depth": 1,
    "dec-cell-base-depth": 2,
    "dec-cell-high-depth": 1,
    "factors-dim-emb": 0,
    "ulr": False,
}
# From the names that type amun saves to those of s2s.
_AMUN_NAMES = [
    (r"^encoder_(?=(r_)?([UWb]x?|gamma\d)$)", "encoder_bi_"),
    (r"^decoder_([UWb]x?)$", r"decoder_cell1_\1"),
    (r"^decoder_([Ub]x?)_nl$", r"decoder_cell2_\1"),
    (r"^decoder_Wc(x?)$", r"decoder_cell2_W\1"),
    (r"^ff_logit_prev_(.)$", r"ff_logit_l1_\g<1>0"),
    (r"^ff_logit_lstm_(.)$", r"ff_logit_l1_\g<1>1"),
    (r"^ff_logit_ctx_(.)$", r"ff_logit_l1_\g<1>2"),
    (r"^ff_logit_([Wb])$", r"ff_logit_l2_\1"),
    (r"^ff_", "decoder_ff_"),
    (r"^Wemb_dec$", "decoder_Wemb"),
]
_NOT_WEIGHTS = ("decoder_c_tt", "uidx", "history_errs")


def convert(path: Path, files: TextFiles = NO_FILES) -> Model:
    """Imports a model file, or a folder's model.npz or only other model."""
    path = _model_file(path) if path.is_dir() else path
    if not path.is_file() or not zipfile.is_zipfile(path):
        raise ModelError(f"{path} is no whole .npz file: name a Marian model, or its folder")
    with reading(path, zipfile.BadZipFile, yaml.YAMLError, EOFError):
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive if name not in _NOT_WEIGHTS}
        settings = yaml.safe_load(arrays.pop("special:model.yml").tobytes().rstrip(b"\0"))
        config = _config(settings)
        if settings["type"] == "amun":
            arrays = {_s2s_name(name): array for name, array in arrays.items()}
        model = Model(config, _WeightConverter(arrays, settings, config).weights)
    return add_vocabularies(path, model, files)


def _model_file(folder: Path) -> Path:
    models = [
        path
        for path in folder.glob("*.npz")
        if not path.name.endswith((".optimizer.npz", ".orig.npz"))
    ]
    if len(models) != 1 and folder / "model.npz" not in models:
        raise ModelError(f"{folder} has {len(models)} .npz models: name one")
    return models[0] if len(models) == 1 else folder / "model.npz"


def _s2s_name(name: str) -> str:
    for pattern, replacement in _AMUN_NAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _config(settings: Settings) -> ModelConfig:
    """Returns the architecture. Its special ids are set later, from the vocabularies."""
    refuse_unless(settings, "type", None, "s2s", "amun", remedy="")
    for name, value in _REQUIRED_SETTINGS.items():
        refuse_unless(settings, name, value, value, remedy="")
    if (depth := settings.get("enc-depth", 1)) > 1:
        refuse_unless(
            settings, "enc-type", "bidirectional", "bidirectional", "alternating", remedy=""
        )
    cells = [
        refuse_unless(settings, name, "gru", "gru", "lstm", remedy="")
        for name in ("enc-cell", "dec-cell")
    ]
    source_vocab_size, target_vocab_size = settings["dim-vocabs"]
    embedding_size = settings["dim-emb"]
    hidden_size = settings["dim-rnn"]
    layer_norm = settings.get("layer-normalization", False)
    encoder = EncoderConfig(
        source_vocab_size, embedding_size, hidden_size, cells[0], depth, layer_norm=layer_norm
    )
    decoder = DecoderConfig(
        target_vocab_size,
        embedding_size,
        hidden_size,
        cells[1],
        settings.get("dec-depth", 1),
        memory_size=2 * hidden_size,
        score="additive",
        attention_size=2 * hidden_size,
        attend="between",
        readout="tanh",
        readout_size=embedding_size,
        readout_context=True,
        readout_embedding=True,
        layer_norm=layer_norm,
    )
    ties_output = settings.get("tied-embeddings")
    tied: Any = "output" if ties_output else "none"
    if settings.get("tied-embeddings-all") or (ties_output and settings.get("tied-embeddings-src")):
        tied = "all"
    return ModelConfig(
        decoder,
        encoder,
        "mean",
        "tanh",
        tied,
        eos_id=0,
        bos_id=None,
        pad_id=None,
    )


class _WeightConverter:
    """Converts Marian's arrays into our `weights`, and raises if any is left over.

    Marian multiplies from the left, so its matrices are ours transposed.
    """

    def __init__(self, arrays: Weights, settings: Settings, config: ModelConfig) -> None:
        assert config.encoder
        self._arrays, self._config = arrays, config
        self._layer_norm = config.decoder.layer_norm
        self.weights: Weights = {}
        swapped = self._encoder(config.encoder, settings.get("enc-type") == "alternating")
        self._decoder()
        if swapped:
            for name in (
                "bridge.weight",
                "decoder.attention.key.weight",
                "decoder.context_cell.weight_ih",
                "decoder.readout.weight",
            ):
                self._swap_directions(name)
        self._embeddings_and_output()
        if arrays:
            raise ModelError(f"the tensor {min(arrays)} belongs to nothing that pys2s supports")

    def _take(self, name: str) -> np.ndarray:
        """Removes one of Marian's arrays, and returns it transposed, in float32."""
        return self._arrays.pop(name).astype(np.float32).T

    def _vector(self, name: str) -> np.ndarray:
        return self._take(name).ravel()

    def _encoder(self, encoder: EncoderConfig, alternating: bool) -> bool:
        """Converts Marian's two separate stacks into bidirectional layers.

        Returns whether the first stack's top layer runs backwards.
        """
        flipped_below = False
        for layer in range(encoder.layers):
            flipped = alternating and layer % 2 == 1
            for is_second, name in ((False, "encoder_bi"), (True, "encoder_bi_r")):
                suffix = "_reverse" if is_second != flipped else ""
                ours = f"encoder.rnn.{{}}_l{layer}{suffix}"
                self._cell(f"{name}_l{layer + 1}_cell1" if layer else name, ours, encoder.cell)
                if layer:
                    # A stack reads only its own half of the layer below; the other gets zeros.
                    reads_reverse = is_second != flipped_below
                    zeros = (encoder.hidden_size, 0) if reads_reverse else (0, encoder.hidden_size)
                    key = ours.format("weight_ih")
                    self.weights[key] = np.pad(self.weights[key], ((0, 0), zeros))
            flipped_below = flipped
        return flipped_below

    def _decoder(self) -> None:
        """Converts the decoder's cells, the bridge, the attention and the readout."""
        decoder = self._config.decoder
        self._cell("decoder_cell1", "decoder.cells.0.{}", decoder.cell)
        self._cell("decoder_cell2", "decoder.context_cell.{}", decoder.cell, gated_bias=True)
        for layer in range(1, decoder.layers):
            self._cell(f"decoder_l{layer + 1}_cell1", f"decoder.cells.{layer}.{{}}", decoder.cell)
        states = decoder.state_size // decoder.hidden_size
        # The readout's parts are the embedding, the state and the context, in that order.
        parts = [f"decoder_ff_logit_l1_{{}}{part}" for part in (1, 2, 0)]
        self.weights |= {
            "bridge.weight": np.tile(self._take("decoder_ff_state_W"), (states, 1)),
            "bridge.bias": np.tile(self._vector("decoder_ff_state_b"), states),
            "decoder.attention.key.weight": self._take("decoder_Wc_att"),
            "decoder.attention.query.weight": self._take("decoder_W_comb_att"),
            "decoder.attention.query.bias": self._vector("decoder_b_att"),
            "decoder.attention.energy.weight": self._take("decoder_U_att"),
            "decoder.readout.weight": np.hstack([self._take(part.format("W")) for part in parts]),
            "decoder.readout.bias": np.sum([self._vector(part.format("b")) for part in parts], 0),
        }
        if self._layer_norm:
            self.weights |= {
                "bridge.gain": np.tile(self._vector("decoder_ff_state_gamma"), (1, states)),
                "decoder.attention.key.gain": self._vector("decoder_att_gamma1")[None],
                "decoder.attention.query.gain": self._vector("decoder_att_gamma2")[None],
                "decoder.readout.gain": np.stack(
                    [self._vector(part.format("gamma")) for part in parts]
                ),
            }

    def _cell(self, theirs: str, ours: str, cell: str, gated_bias: bool = False) -> None:
        """Converts the cell whose arrays start with `theirs`. `ours` is a pattern for our names.

        With `gated_bias`, a GRU's reset gate also covers the bias of its candidate state.
        """
        ends = ("", "x") if cell == "gru" else ("",)
        tensors = {
            "weight_ih": np.vstack([self._take(f"{theirs}_W{end}") for end in ends]),
            "weight_hh": np.vstack([self._take(f"{theirs}_U{end}") for end in ends]),
        }
        bias = np.hstack([self._vector(f"{theirs}_b{end}") for end in ends])
        tensors["bias_hh" if gated_bias else "bias_ih"] = bias
        tensors["bias_ih" if gated_bias else "bias_hh"] = np.zeros_like(bias)
        if self._layer_norm:
            tensors |= {
                "gain_ih": self._vector(f"{theirs}_gamma1"),
                "gain_hh": self._vector(f"{theirs}_gamma2"),
            }
        for name, array in tensors.items():
            if cell == "lstm":
                forget_gate, input_gate, *rest = np.split(array, 4)
                array = np.concatenate([input_gate, forget_gate, *rest])
            self.weights[ours.format(name)] = array

    def _swap_directions(self, name: str) -> None:
        """Swaps the two directions' columns in a weight that reads the encoder's output."""
        size = self._config.decoder.hidden_size
        first = size if name == "decoder.readout.weight" else 0
        context = self.weights[name][:, first : first + 2 * size]
        context[...] = np.roll(context, size, 1)

    def _embeddings_and_output(self) -> None:
        """Converts the embeddings and the output layer, leaving out tied copies."""
        arrays = self._arrays
        shared = arrays.pop("Wemb", None)
        tables = {
            f"{side}.embedding.weight": arrays.pop(f"{side}_Wemb", shared)
            for side in ("encoder", "decoder")
        }
        if "decoder_ff_logit_l2_W" in arrays:
            arrays["decoder_ff_logit_l2_Wt"] = arrays.pop("decoder_ff_logit_l2_W").T
        tables["decoder.output.weight"] = arrays.pop("decoder_ff_logit_l2_Wt", None)
        bias = arrays.pop("decoder_ff_logit_l2_b", np.zeros(self._config.decoder.vocab_size))
        self.weights["decoder.output.bias"] = bias.ravel().astype(np.float32)
        for name, table in tables.items():
            if name not in tied_names(self._config) and table is not None:
                self.weights[name] = table.astype(np.float32)
