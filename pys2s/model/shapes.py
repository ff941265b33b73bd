"""The tensors that a configuration calls for, under PyTorch's names."""

from pys2s.model.config import GATES, ModelConfig

Shapes = dict[str, tuple[int, ...]]


def tied_names(config: ModelConfig) -> list[str]:
    """Returns the names of the tensors that share the target embedding, and are not stored."""
    if config.tied == "all":
        return ["decoder.output.weight", "encoder.embedding.weight"]
    return ["decoder.output.weight"] if config.tied == "output" else []


def stored_name(config: ModelConfig, name: str) -> str:
    return "decoder.embedding.weight" if name in tied_names(config) else name


def weight_shapes(config: ModelConfig) -> Shapes:
    """Returns the name and shape of every stored tensor."""
    shapes = _decoder_shapes(config)
    if encoder := config.encoder:
        shapes["encoder.embedding.weight"] = (encoder.vocab_size, encoder.embedding_size)
        sizes = (encoder.embedding_size, encoder.hidden_size, encoder.direction_count)
        shapes |= _rnn("encoder.rnn", encoder.cell, encoder.layers, *sizes)
    if audio := config.audio:
        width = audio.output_size
        shapes |= _linear("listener.window", 2 * audio.stride * audio.mels, width)
        shapes |= _rnn("listener.rnn", "gru", audio.layers, width, audio.hidden_size, 2)
        if audio.ctc_weight:
            shapes |= _linear("listener.output", width, config.decoder.vocab_size)
    if config.bridge != "none":
        shapes |= _linear("bridge", config.summary_size, config.decoder.state_size)
    for name in tied_names(config):
        del shapes[name]
    return shapes | _gain_shapes(config, shapes)


def gain_name(weight_name: str) -> str:
    """Returns the name of the layer normalisation gain that goes with a weight."""
    return weight_name.replace("weight", "gain")


def _gain_shapes(config: ModelConfig, shapes: Shapes) -> Shapes:
    """Returns the shapes of the layer normalisation gains.

    A linear layer has a row of gains for each part of its input.
    """
    prefixes = ["encoder.rnn."] if config.encoder and config.encoder.layer_norm else []
    gains: Shapes = {}
    if config.decoder.layer_norm:
        prefixes += ["decoder.cells.", "decoder.context_cell."]
        parts = dict.fromkeys(("bridge", "decoder.attention.key", "decoder.attention.query"), 1)
        parts["decoder.readout"] = len(config.decoder.readout_inputs)
        for layer, count in parts.items():
            if f"{layer}.weight" in shapes:
                gains[f"{layer}.gain"] = (count, shapes[f"{layer}.weight"][0])
    for name, shape in shapes.items():
        if name.startswith(tuple(prefixes)) and "weight" in name:
            gains[gain_name(name)] = shape[:1]
    return gains


def _decoder_shapes(config: ModelConfig) -> Shapes:
    decoder = config.decoder
    hidden = decoder.hidden_size
    shapes: Shapes = {"decoder.embedding.weight": (decoder.vocab_size, decoder.embedding_size)}
    for layer in range(decoder.layers):
        width = hidden if layer else sum(decoder.cell_inputs.values())
        shapes |= _cell(f"decoder.cells.{layer}.{{}}", decoder.cell, width, hidden)
    if decoder.attend == "between":
        shapes |= _cell("decoder.context_cell.{}", decoder.cell, decoder.memory_size, hidden)
    if decoder.score != "none" and decoder.project_keys:
        shapes["decoder.attention.key.weight"] = (decoder.key_size, decoder.memory_size)
    if decoder.score == "additive":
        shapes |= _linear("decoder.attention.query", hidden, decoder.key_size)
        shapes["decoder.attention.energy.weight"] = (1, decoder.key_size)
    if decoder.readout != "none":
        width = sum(decoder.readout_inputs.values())
        shapes |= _linear("decoder.readout", width, decoder.readout_units)
    return shapes | _linear("decoder.output", decoder.feature_size, decoder.vocab_size)


def _rnn(name: str, cell: str, layers: int, inputs: int, hidden: int, directions: int) -> Shapes:
    shapes: Shapes = {}
    for layer in range(layers):
        for suffix in ("", "_reverse")[:directions]:
            width = hidden * directions if layer else inputs
            shapes |= _cell(f"{name}.{{}}_l{layer}{suffix}", cell, width, hidden)
    return shapes


def _linear(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _cell(pattern: str, cell: str, inputs: int, hidden: int) -> Shapes:
    units = GATES[cell] * hidden
    return {
        pattern.format("weight_ih"): (units, inputs),
        pattern.format("weight_hh"): (units, hidden),
        pattern.format("bias_ih"): (units,),
        pattern.format("bias_hh"): (units,),
    }
