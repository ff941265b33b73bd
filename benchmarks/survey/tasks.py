"""Speech and the statistical baseline. Each model is trained once, and kept in build/."""

import functools
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import pys2s
from benchmarks.survey.ctc import flashlight_search, listed_clips
from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race, uncompared
from benchmarks.survey.translator import batched
from pys2s.nn import Seq2Seq
from pys2s.speed.baseline import TorchDecoder
from pys2s.tasks.speech.audio import log_mels, read_clip

FOLDER = Path("build/survey").resolve()
SPEECH_EPOCHS, BEAM, LEAST_PROBABILITY = 8, 8, 0.001


def speech_races(inputs: Inputs) -> Iterator[Race]:
    model = _speech_model(inputs.data / "speech")
    files = [FOLDER / name for name, _ in listed_clips(inputs.data / "speech", "test")]
    module, transcriber = Seq2Seq.load(model), pys2s.Transcriber(model, threads=1)
    heads: dict[Any, Any] = {
        "ctc": ("PyTorch and flashlight-text", _ctc_ids, {"min_probability": LEAST_PROBABILITY}),
        "attention": ("PyTorch", _attention_ids, {}),
    }
    for head, (rival, search, options) in heads.items():
        ours = functools.partial(transcriber.transcribe, head=head, beam_size=BEAM, **options)
        theirs = functools.partial(_transcribe, module, search)
        yield Race(
            "`transcribe`",
            {
                f"{rival}, batches of {size}": functools.partial(theirs, files, size)
                for size in (16, 64)
            },
            {f"130 clips by {head}": lambda ours=ours: [each.text for each in ours(files)]},
        )
        yield Race(
            "`transcribe`",
            {rival: functools.partial(theirs, files[:16], 1)},
            {
                f"16 clips by {head}, one at a time": lambda ours=ours: [
                    ours(f).text for f in files[:16]
                ]
            },
        )


def statistical_races(inputs: Inputs) -> Iterator[Race]:
    """Yields a race against a neural model of the same BLEU: no other decoder reads our tables."""
    model = FOLDER / "statistical"
    if not model.exists():
        source, target = (inputs.data / f"multi30k/train.{side}.gz" for side in ("de", "en"))
        pys2s.train(source=source, target=target, output=model, preset="statistical")
    lines = inputs.lines("Multi30k", 256, "de")
    theirs = TorchDecoder(inputs.imported("joeynmt"), pys2s.DecodingOptions())
    ours = pys2s.PhraseTranslator(model, threads=1)
    yield Race(
        "`PhraseTranslator`",
        batched(theirs, lines, "JoeyNMT's GRU in PyTorch"),
        {"256 Multi30k lines": uncompared(ours.translate, lines)},
    )


def _speech_model(data: Path) -> Path:
    """Returns a briefly trained model for AN4, whose clips are then in FOLDER."""
    model = FOLDER / "speech"
    if not model.exists():
        with tarfile.open(data / "an4.tar.gz") as archive:
            archive.extractall(FOLDER)
        listed = data / "an4.train.tsv.gz"
        pys2s.train_speech(data=listed, folder=FOLDER, output=model, epochs=SPEECH_EPOCHS)
    return model


@torch.inference_mode()
def _transcribe(module: Seq2Seq, search: Any, files: list[Path], size: int) -> list[str]:
    """Transcribes in PyTorch, in batches sorted by length, from the same features as ours."""
    assert module.config.audio and module.target_tokenizer
    features = [log_mels(read_clip(file), module.config.audio) for file in files]
    order = sorted(range(len(files)), key=lambda i: len(features[i]))
    ids: dict[int, list[int]] = {}
    for first in range(0, len(order), size):
        batch = order[first : first + size]
        ids.update(zip(batch, search(module, [features[i] for i in batch]), strict=True))
    return module.target_tokenizer.decode([ids[i] for i in range(len(files))])


def _ctc_ids(module: Seq2Seq, features: list[Any]) -> list[list[int]]:
    memory: Any = module.encode(features)[0]
    mask = ~memory.padding[:, 0]
    log_probs = module.listener.log_probs(memory.values, mask).numpy()
    search = flashlight_search(log_probs.shape[2], module.config.pad_id or 0, BEAM, prunes=True)
    lengths = mask.sum(1).tolist()
    return [search(clip[:length]) for clip, length in zip(log_probs, lengths, strict=True)]


def _attention_ids(module: Seq2Seq, features: list[Any]) -> list[list[int]]:
    assert module.config.audio
    steps = [-(-len(each) // module.config.audio.stride) for each in features]
    decoder = TorchDecoder(module, pys2s.DecodingOptions(beam_size=BEAM))
    best = decoder.search(features, list(map(module.config.length_limit, steps)))
    return [[id for id in ids if id >= 0] for ids in best.tolist()]
