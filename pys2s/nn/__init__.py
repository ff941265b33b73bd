"""The model in plain PyTorch: its definition, the oracle for the kernels, and what is trained."""

from pys2s.extras import needs_extra
from pys2s.model.config import DecoderConfig, EncoderConfig, ModelConfig
from pys2s.model.presets import preset_config

with needs_extra("torch"):
    from pys2s.nn.seq2seq import Seq2Seq

__all__ = ["DecoderConfig", "EncoderConfig", "ModelConfig", "Seq2Seq", "preset_config"]
