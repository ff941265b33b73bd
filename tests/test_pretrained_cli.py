"""The commands, on pretrained Transformers."""

import re
import shlex

import pytest
import torch
import transformers
from typer.testing import CliRunner

from pys2s import InputError, ModelError, Translator
from pys2s.cli.main import build_app
from pys2s.evaluation.analysis import Analysis
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.pretrained.hub import find_cached_folder
from pys2s.speed import peers
from tests.pretrained_models import real_folder
from tests.pretrained_tokenizers import ENGLISH, FRENCH, embedding_sizes, save_tokenizer
from tests.test_without_torch import command_without_torch

LINES = [ENGLISH[0], ENGLISH[1], ENGLISH[7]]
TASK = {"source_language": "en", "target_language": "fr"}
FLAGS = "--source-language en --target-language fr"
HUB_ID, COMMITS = "someone/tiny", {"main": "a" * 40, "old": "b" * 40}


def save_model(folder, seed):
    """Saves a tiny M2M100, which puts a language's token before each source and each output."""
    vocab_size, _ = embedding_sizes(save_tokenizer("m2m100", folder))
    vocab_size += 8  # Real ones have these unused rows, and CTranslate2 expects them.
    stack = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{side}_{name}": stack[name] for side in ("encoder", "decoder") for name in stack}
    torch.manual_seed(seed)
    config = transformers.M2M100Config(vocab_size=vocab_size, d_model=16, init_std=0.5, **sizes)
    module = transformers.M2M100ForConditionalGeneration(config)
    module.generation_config.update(num_beams=3, length_penalty=0.6, min_length=8)
    module.save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A Hub cache that has two revisions of one model."""
    cache = tmp_path_factory.mktemp("cache")
    root = cache / "models--someone--tiny"
    (root / "refs").mkdir(parents=True)
    for seed, (revision, commit) in enumerate(COMMITS.items()):
        save_model(root / "snapshots" / commit, seed)
        (root / "refs" / revision).write_text(commit)
    return cache


@pytest.fixture(scope="module")
def folder(cache):
    return cache / "models--someone--tiny/snapshots" / COMMITS["main"]


@pytest.fixture(scope="module")
def translator(folder):
    return Translator(folder, threads=1)


@pytest.fixture
def run(cache, tmp_path, monkeypatch):
    """Returns a function that runs a command offline, in a folder that has `en` and `fr`."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "en").write_text("\n".join(LINES))
    (tmp_path / "fr").write_text("\n".join(FRENCH[:3]))

    def run(line):
        arguments = shlex.split(line)
        result = CliRunner().invoke(build_app(arguments[0]), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def texts(translator, **options):
    return [result.text for result in translator.translate(LINES, **TASK, **options)]


def test_translate_takes_a_hub_id_and_the_models_defaults(run, translator):
    expected = texts(translator, beam_size=3, length_penalty=0.6)
    assert expected != texts(translator, beam_size=5, length_penalty=1)
    assert run(f"translate {HUB_ID} -i en {FLAGS}").splitlines() == expected
    assert run(f"translate {HUB_ID} -i en {FLAGS} --ensemble {HUB_ID}").splitlines() == expected
    assert run(f"translate {HUB_ID} -i en {FLAGS} --revision old").splitlines() != expected


@pytest.mark.parametrize("models", ["./{0}", "{0} --ensemble ./{0}", "{0} --lm ./{0}"])
def test_a_path_is_never_taken_for_a_hub_id(run, models):
    with pytest.raises(ModelError, match="does not exist"):
        run(f"translate {models.format(HUB_ID)} -i en {FLAGS}")


def test_resume_refuses_another_model_or_language(run, translator, tmp_path):
    (tmp_path / "en").write_bytes(f"{LINES[0]}\n".encode() + b"\xff\n")
    job = f"translate {HUB_ID} -i en -o out {FLAGS}"
    with pytest.raises(InputError, match="line 2"):
        run(job)
    (tmp_path / "en").write_text("\n".join(LINES))
    with pytest.raises(InputError, match="the model has changed"):
        run(f"{job} --resume --revision old")
    with pytest.raises(InputError, match="target_language has changed"):
        run(f"{job} --resume --target-language de")
    run(f"{job} --resume")
    assert (tmp_path / "out").read_text().splitlines() == texts(translator)


def test_score(run, translator):
    rows = run(f"score {HUB_ID} --source en --target fr {FLAGS}").splitlines()
    expected = [each.log_prob for each in translator.score(LINES, FRENCH[:3], **TASK)]
    assert [float(row.split()[0]) for row in rows] == pytest.approx(expected)


def test_evaluate_compares_with_a_hub_id_or_a_recurrent_model(run, translator, tmp_path):
    (tmp_path / "own").write_text("\n".join(texts(translator)))
    command = f"evaluate {HUB_ID} --source en --reference own {FLAGS}"
    assert "100.0" in run(f"{command} --against {BUNDLED_MODEL}")
    assert "100.0" not in run(f"{command} --revision old")
    assert "100.0" in run(f"{command} --revision old --against {HUB_ID}")


def test_analyze_scores_a_reference_as_the_search_would(run, translator, tmp_path):
    run(f"analyze {HUB_ID} --source en --reference fr {FLAGS} --beams 2 -o verdicts --report page")
    rows = [row.split("\t") for row in (tmp_path / "verdicts").read_text().splitlines()[1:]]
    found = translator.translate(LINES, **TASK)
    assert [float(row[2]) for row in rows] == pytest.approx([each.score for each in found])

    (finding,), _ = Analysis(translator, LINES[:1], [["Bonjour"]], **TASK).findings()
    length = len(translator.model.target_tokenizer.encode(["Bonjour"])[0])
    forced = translator.score(LINES[0], "Bonjour", **TASK)
    # The language's token and EOS count too.
    assert finding.reference_score == pytest.approx(forced.log_prob / (length + 2) ** 0.6)


def test_align_leaves_out_the_language_and_the_prefix(run, translator):
    task = TASK | {"source_prefix": "the house"}
    scored = translator.score(LINES, FRENCH[:3], return_alignment=True, **task)
    command = f"align {HUB_ID} --source en {FLAGS} --source-prefix 'the house'"
    assert run(f"{command} --target fr").splitlines() == [
        " ".join(f"{i}-{j}" for i, j in each.alignment) for each in scored
    ]
    own = [" ".join(each.split()) for each in texts(translator, source_prefix="the house")]
    assert [row.split("\t")[0] for row in run(command).splitlines()] == own


def test_info(run, folder):
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    lines = run(f"info {HUB_ID}").splitlines()
    expected = ["family: m2m_100", "width: 16", "licence: cc-by-nc-4.0", "  beam_size: 3"]
    assert {*expected, f"parameters: {module.num_parameters():,}"} <= set(lines)
    assert COMMITS["old"] in run(f"info {HUB_ID} --revision old")
    assert "split_sentences: True" in run(f"info {HUB_ID} {FLAGS}")
    assert "attention" in run(f"info {HUB_ID} --graph")
    assert "norm.sum" in run(f"info {HUB_ID} --graph --device cuda")


@pytest.mark.parametrize("flag", ["--initial-model", "--vocabulary-from"])
def test_training_refuses_them(run, folder, flag):
    for model in (HUB_ID, folder):
        with pytest.raises(InputError, match="does not train them"):
            run(f"train --source en --target fr -o new {flag} {model}")


def test_bench_profiles(run):
    output = run(f"bench {HUB_ID} {FLAGS} --sentences 2 --profile")
    assert "beam 3" in output and "decoder.0.cross" in output


def test_bench_runs_the_peers_that_are_installed(run):
    flags = "--compute-type float32 --max-decoding-length 6 --threads 1"
    output = run(f"bench {HUB_ID} {FLAGS} -i en {flags}")
    identical = dict(re.findall(r"^ *(\w+ \w+).* ([\d.]+)% *$", output, re.MULTILINE))
    assert identical.pop("transformers float32") == identical.pop("pys2s float32") == "100.00"
    if peers.is_installed("ctranslate2"):
        assert identical.pop("CTranslate2 float32") == "100.00"
        del identical["CTranslate2 int8"]
    assert not identical


def test_bench_times_us_alone_without_them(folder):
    result = command_without_torch("bench", folder, *FLAGS.split(), "--sentences", 2)
    assert "timing pys2s alone" in result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()[1:]] == ["decoder", "pys2s"]


@pytest.mark.skipif(not find_cached_folder("google-t5/t5-small", None), reason="not downloaded")
def test_t5_small_translates_without_torch_or_transformers():
    arguments = ["translate", "google-t5/t5-small", *FLAGS.split()]
    result = command_without_torch(*arguments, input="The house is wonderful.")
    assert result.stdout == "La maison est merveilleuse.\n", result.stderr


@pytest.mark.parametrize(("flags", "is_noted"), [([], True), (["--target-language", "de"], False)])
def test_t5_without_a_task_gets_a_note(tmp_path, flags, is_noted):
    (tmp_path / "in").write_text("Hello.\n")
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    arguments = ["translate", real_folder("google-t5/t5-small"), *files, *flags]
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    assert ("--target-language" in result.stderr) == is_noted
