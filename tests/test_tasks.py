"""Captions of coloured squares, and speech of tones."""

import io
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image
from typer.testing import CliRunner

import pys2s
from pys2s import InputError, ModelError
from pys2s.cli.main import build_app
from pys2s.model.config import AudioConfig
from pys2s.nn.layers import PLAIN, Memory
from pys2s.tasks.captions.images import ImageNetwork, read_image
from pys2s.tasks.file_lists import read_list
from pys2s.tasks.speech.audio import log_mels, read_clip
from pys2s.tasks.speech.native_layers import NativeLayers

SMALL = {
    "embedding_size": 24,
    "hidden_size": 24,
    "learning_rate": 0.02,
    "dropout": 0.0,
    "threads": 1,
}
COLOURS = {"red": (220, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 220)}
TONES = {"low": 400, "middle": 1100, "high": 2500}


def run(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False).stdout


def network(folder, kind):
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    else:
        config = transformers.Dinov2Config(
            hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=32, patch_size=8
        )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_mean": [0.4, 0.5, 0.6]}')
    return str(folder)


@pytest.mark.parametrize(("kind", "grid"), [("resnet", 0), ("dinov2", 2)])
def test_captions(tmp_path, monkeypatch, kind, grid):
    rng, lines = np.random.default_rng(0), []
    for i, name in enumerate(list(COLOURS) * 20):
        pixels = rng.integers(-20, 20, (40, 50, 3)) + COLOURS[name]
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{i}.jpg")
        lines += [f"{i}.jpg\ta {name} square\n"] * 2
    (tmp_path / "list").write_text("".join(lines))
    settings = SMALL | {"network": network(tmp_path / "net", kind), "image_size": 32, "grid": grid}
    settings |= {"data": tmp_path / "list", "cache": tmp_path / "cache", "batch_tokens": 100}
    pys2s.train_captions(output=tmp_path / "model", epochs=12, **settings)
    photos = [tmp_path / "0.jpg", Image.new("CMYK", (9, 30), (255, 255, 30, 0))]
    texts = [result.text for result in pys2s.Captioner(tmp_path / "model").caption(photos)]
    assert texts == ["a red square", "a blue square"]
    assert run("caption", tmp_path / "model", photos[0], tmp_path / "1.jpg").endswith(
        "1.jpg\ta green square\n"
    )
    if grid:
        assert (
            run("caption", tmp_path / "model", photos[0], "--draw", tmp_path / "d.png")
            == f"{texts[0]}\n"
        )
        assert Image.open(tmp_path / "d.png").width == 800
    monkeypatch.setattr(ImageNetwork, "features", None)  # they are all in the cache
    same = {name: settings[name] for name in ("data", "cache", "threads")}
    pys2s.train_captions(
        output=tmp_path / "again", epochs=1, initial_model=tmp_path / "model", **same
    )


def test_photos_are_read_as_people_see_them(tmp_path):
    def reread(image, kind="PNG", **options):
        image.save(saved := io.BytesIO(), kind, **options)
        return np.asarray(read_image(saved)).astype(int)

    upright, exif = Image.linear_gradient("L").resize((16, 32)), Image.Exif()
    exif[0x0112], expected = 6, reread(upright.convert("RGB"))
    for found in (
        reread(upright),
        reread(upright.rotate(90, expand=True), "JPEG", exif=exif, quality=100),
        reread(upright.convert("CMYK"), "JPEG", quality=100),
        reread(upright.convert("P")),
        reread(Image.fromarray(np.asarray(upright).astype(np.uint16) * 257)),
        reread(Image.merge("LA", [Image.new("L", (16, 32)), upright.point(lambda x: 255 - x)])),
    ):
        assert abs(found - expected).max() <= 2
    (tmp_path / "text.jpg").write_text("no picture")
    with pytest.raises(InputError, match="text.jpg cannot be read"):
        read_image(tmp_path / "text.jpg")


def spoken(words, rate=8000):
    time = np.arange(int(0.2 * rate)) / rate
    parts = [0.3 * np.sin(2 * np.pi * TONES[word] * time) * np.hanning(len(time)) for word in words]
    return np.concatenate([each for part in parts for each in (time * 0, part)] + [time * 0])


@pytest.mark.parametrize("ctc_weight", [0.0, 0.3, 1.0])
def test_speech(tmp_path, ctc_weight):
    rng, lines = random.Random(0), []
    for i in range(60):
        words = rng.choices(list(TONES), k=rng.randint(1, 3))
        soundfile.write(tmp_path / f"{i}.wav", spoken(words) * (i > 0), 8000)
        lines.append(f"{i}.wav\t{' '.join(words)}\n")
    (tmp_path / "list").write_text("".join(lines))
    settings = SMALL | {"layers": 1, "ctc_weight": ctc_weight, "batch_tokens": 120, "epochs": 25}
    pys2s.train_speech(
        data=tmp_path / "list", valid_data=tmp_path / "list", output=tmp_path / "model", **settings
    )
    sound, transcriber = spoken(["high", "low"], 44_100), pys2s.Transcriber(tmp_path / "model")
    soundfile.write(tmp_path / "stereo.flac", np.stack([sound, sound / 2], 1), 44_100)
    noise = np.random.default_rng(0).normal(0, 0.01, 40_000)
    silent = [(sound * 0, 44_100), (noise, 16_000), (noise[:0], 8000)]
    assert [result.text for result in transcriber.transcribe(silent)] == ["", "", ""]
    heard = transcriber.transcribe((spoken(["high", "low"]), 8000)).text
    assert run("transcribe", tmp_path / "model", tmp_path / "stereo.flac") == f"{heard}\n" != "\n"
    names, texts = zip(*(line.strip().split("\t") for line in lines[1:]), strict=True)
    clips = [tmp_path / name for name in names]
    for head, exists in ((None, True), ("ctc", ctc_weight > 0), ("attention", ctc_weight < 1)):
        if exists:
            found = [result.text for result in transcriber.transcribe(clips, head)]
            assert sum(map(str.__eq__, found, texts)) > 0.6 * len(texts)
        else:
            with pytest.raises(InputError, match="head cannot be"):
                transcriber.transcribe(clips, head)
    with pytest.raises(ModelError, match="does not caption"):
        pys2s.Captioner(tmp_path / "model")


@pytest.mark.parametrize("lengths", [[1], [9, 9], [3, 17, 1, 8]])
@torch.no_grad()
def test_the_native_layers_for_speech_compute_what_pytorch_does(lengths):
    rnn = torch.nn.GRU(20, 10, 3, batch_first=True, bidirectional=True)
    x, lengths = torch.randn(len(lengths), max(lengths), 20), torch.tensor(lengths)
    layers = pickle.loads(pickle.dumps(NativeLayers(rnn)))
    torch.testing.assert_close(layers.run_rnn(rnn, x, lengths), PLAIN.run_rnn(rnn, x, lengths))
    padding = torch.arange(x.size(1)) >= lengths[:, None, None]
    memory, query = Memory(x, torch.randn_like(x), padding), torch.randn(3 * len(x), 20)
    for energy in (None, torch.nn.Linear(20, 1, bias=False)):
        arguments = (query, memory, energy, len(query))
        torch.testing.assert_close(layers.attend(*arguments), PLAIN.attend(*arguments))


@pytest.mark.parametrize(
    ("name", "rate"), [("a.wav", 11_025), ("a.flac", 48_000), ("a.ogg", 22_050)]
)
def test_features_do_not_depend_on_the_rate_the_format_or_the_loudness(tmp_path, name, rate):
    config, words = AudioConfig(3760, 1, 1, 1.0), ["low", "high", "middle"]
    soundfile.write(tmp_path / name, spoken(words, rate) / 3, rate)
    ours, usual = (
        log_mels(read_clip(clip), config) for clip in (tmp_path / name, (spoken(words), 8000))
    )
    assert ours.shape == usual.shape and abs(ours - usual).mean() < 0.05 * usual.std()


def test_bad_clips_and_lists_are_named(tmp_path):
    (tmp_path / "text.wav").write_text("no sound")
    for clip, message in [
        (tmp_path / "text.wav", "text.wav cannot be read"),
        ((np.zeros((2, 8000)), 8000), r"\[time, channels\]"),
        ((np.zeros(2000 * 601), 2000), "at most 600 s"),
    ]:
        with pytest.raises(InputError, match=message):
            read_clip(clip)
    for line, message in [("text.wav,yes", "line 1: expected"), ("none.wav\tyes", "no file")]:
        (tmp_path / "list").write_text(line)
        with pytest.raises(InputError, match=message):
            pys2s.train_speech(data=tmp_path / "list", output=tmp_path / "model")


def test_a_missing_extra_is_named():
    program = "import sys, pys2s.cli.main as cli; sys.modules['soundfile'] = None; cli.main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "transcribe", "m", "c"], capture_output=True
    )
    assert result.stderr.endswith(b"soundfile, which is missing: pip install 'pys2s[speech]'\n")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('a.wav\t" Hello , he said\nb.wav\tand left "\n', ['" Hello , he said', 'and left "']),
        ('file\ttext\tspeaker\na.wav\tone\t7\n\t\t\n"b.wav"\t"a ""b"""\t8\n', ["one", 'a "b"']),
    ],
)
def test_a_list_is_read_as_typed_or_as_a_spreadsheet_saved_it(tmp_path, text, words):
    for name, content in (("a.wav", ""), ("b.wav", ""), ("list", text)):
        (tmp_path / name).write_text(content)
    assert [pair.target for pair in read_list(tmp_path / "list", None, "utf-8", print)] == words
