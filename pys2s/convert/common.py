"""What the importers share: safe loading, checks of settings, and finding tokenizer files."""

import argparse
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from pys2s.convert.sentencepiece_model import NORMAL, UNUSED, parse_model
from pys2s.errors import ModelError
from pys2s.extras import needs_extra
from pys2s.model.storage import reading
from pys2s.text.tokenizer import Tokenizer

Settings = dict[str, Any]
Weights = dict[str, np.ndarray]

USE_BEAM_SEARCH = "; pys2s.beam_search can decode any PyTorch model"
USE_PRETOKENIZED = "; prepare the text yourself, and import with --pretokenized"


def refuse_unless(
    settings: Settings,
    name: str,
    default: object,
    *supported: object,
    remedy: str = USE_BEAM_SEARCH,
) -> Any:
    """Returns a setting's value, or `default` without one. Raises unless it is `supported`."""
    value = settings.get(name, default)
    if value not in supported:
        raise ModelError(f"{name}: {value} is not supported{remedy}")
    return value


def load_checkpoint(path: Path, toolkit: str) -> Settings:
    """Unpickles tensors, plain data and argparse's Namespace, and nothing else."""
    with needs_extra("torch"):
        import torch  # Marian's importer does without it

    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            return dict(torch.load(path, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is no checkpoint of {toolkit}, or holds objects other than tensors; "
            "nothing was run"
        ) from error
    except Exception as error:  # torch.load raises many kinds for a damaged file
        raise ModelError(
            f"{path} is not a whole checkpoint of {toolkit} ({type(error).__name__})"
        ) from error


def as_arrays(tensors: Settings) -> Weights:
    return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}


def find_file(folder: Path, name: str, flag: str) -> Path:
    """Finds a file that a toolkit's config names, looking first beside the model.

    The config has the path from training, which may no longer exist.
    """
    for path in (folder / Path(name).name, folder / name, folder.parent / name, Path(name)):
        if path.is_file():
            return path
    raise ModelError(f"{name} was not found: put it beside the model, or name it with {flag}")


def subword_tokenizer(
    path: Path, tokens: list[str], known_pieces_only: bool = False, **settings: Any
) -> Tokenizer:
    """Returns a tokenizer for `path`, which is a SentencePiece model or subword-nmt's codes.

    With `known_pieces_only`, a piece that is not among the tokens is split.
    """
    with reading(path, DecodeError):
        data = path.read_bytes()
        # A SentencePiece model opens with its first piece, which is field 1 of a protocol buffer.
        if not data.startswith(b"\n"):
            return Tokenizer(
                "bpe", tokens, bpe_codes=data, known_pieces_only=known_pieces_only, **settings
            )
        model = parse_model(data)
        known = set(tokens)
    shared = sum(piece.piece in known for piece in model.pieces)
    if 2 * shared < min(len(known), len(model.pieces)):
        raise ModelError(f"{path} lacks most of the vocabulary, so it belongs to another model")
    if known_pieces_only:
        for piece in model.pieces:
            if piece.type == NORMAL and len(piece.piece) > 1 and piece.piece not in known:
                piece.type = UNUSED
    return Tokenizer(
        "sentencepiece", tokens, sentencepiece_model=model.SerializeToString(), **settings
    )
