"""The front door, with the bundled model."""

import concurrent.futures
import itertools
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from pys2s import DecodingOptions, DeviceError, InputError, ModelError, Tokenizer, Translator
from pys2s.devices.hardware import available_cpus
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.nn import DecoderConfig, EncoderConfig, ModelConfig, Seq2Seq
from pys2s.speed.baseline import TorchDecoder
from pys2s.speed.samples import french_sentences
from tests import models

LINES = french_sentences(60)


@pytest.fixture(scope="module")
def translator():
    return Translator(threads=2)


def test_french_becomes_english(translator):
    result = translator.translate("Où est la gare ?", num_hypotheses=3, return_attention=True)
    best = result.hypotheses[0]
    assert result.text.startswith("Where") and result.text.endswith("station?")
    assert best.tokens[-1] == "</s>" and not best.truncated
    assert len(best.tokens) == len(best.ids) == len(best.token_log_probs) == len(best.attention)
    assert best.log_prob == pytest.approx(sum(best.token_log_probs), abs=1e-5)
    assert result.score == pytest.approx(best.log_prob / len(best.ids))
    np.testing.assert_allclose(best.attention.sum(1), 1, atol=1e-5)
    assert len({tuple(hypothesis.ids) for hypothesis in result.hypotheses}) == 3


@pytest.mark.parametrize("beam_size", [1, 5])
def test_the_pytorch_baseline_runs_the_same_search(translator, beam_size):
    baseline = TorchDecoder(Seq2Seq.load(BUNDLED_MODEL), DecodingOptions(beam_size=beam_size))
    lines = ["", *LINES]
    assert baseline.translate(lines, 16) == [
        r.text for r in translator.translate(lines, beam_size=beam_size)
    ]


def test_blank_lines_keep_their_places(translator):
    results = translator.translate(["", "Merci.", " \t", "Merci."])
    assert [bool(result.text) for result in results] == [False, True, False, True]
    assert results[0].hypotheses[0].ids == []
    assert (
        translator.translate([]) == translator.translate_batch([]) == translator.score([], []) == []
    )


@pytest.mark.parametrize(
    "typed",
    [
        "C’est l’été ?",
        " C'est  l'été\u00a0? \r",
        "C'est l'e\u0301te\u0301\u202f?",
        "\ufeffC'est l'été ?",
    ],
)
def test_ways_of_typing_a_sentence(translator, typed):
    assert translator.translate(typed) == translator.translate("C'est l'été ?")


def test_special_tokens_in_text_are_text(translator):
    (ids,) = translator.model.source_tokenizer.encode(["</s> <unk> <pad> <s>"])
    assert not {0, 1, 2, 3} & set(ids)


def test_tokens_and_ids_give_what_text_gives(translator):
    tokenizer = translator.model.source_tokenizer
    (ids,) = tokenizer.encode(LINES[:1])
    forms = [ids, tuple(ids), np.array(ids), torch.tensor(ids), [tokenizer.tokens[i] for i in ids]]
    assert translator.translate_batch(forms) == translator.translate(LINES[:1]) * len(forms)


def test_scoring_text_appends_eos(translator):
    best = translator.translate("Je suis fatigué.").hypotheses[0]
    assert translator.score("Je suis fatigué.", best.text) == best
    assert (
        translator.score(["Je suis fatigué."], [best.ids[:-1]])[0].token_log_probs
        == best.token_log_probs[:-1]
    )
    assert translator.score("", "").ids == best.ids[-1:]


def test_an_iterable_is_read_lazily_and_in_order(translator):
    drawn = itertools.count()
    results = translator.translate_iterable(
        (LINES[next(drawn) % 60] for _ in itertools.count()), max_batch_size=2
    )
    assert list(itertools.islice(results, 300)) == translator.translate(LINES) * 5
    assert next(drawn) < 600


def test_a_sentence_past_the_limit_is_named_and_earlier_windows_are_kept(translator):
    results = []
    with pytest.raises(InputError, match=r"sentence 201 has \d+ tokens; the limit is 4096"):
        results.extend(
            translator.translate_iterable(["Oui."] * 200 + ["oui " * 5000], max_batch_size=1)
        )
    assert len(results) > 128


def test_threads_share_a_translator(translator):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        alone, batches = (
            pool.map(translator.translate, LINES),
            pool.map(translator.translate, [LINES] * 4),
        )
        assert [list(alone)] * 4 == list(batches)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_and_pickle_after_use(translator):
    def work(each):
        return each.translate(LINES), each.translate(LINES[0])

    expected = work(translator)
    assert work(pickle.loads(pickle.dumps(translator))) == expected
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(work(translator) != expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_translating_does_not_import_torch():
    program = "import sys, pys2s.cli.main; pys2s.Translator().translate('Oui.');"
    program += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def version_1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "quotas", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000", "c/cpu.max": "100000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ("4:memory:/x\n3:cpu,cpuacct:/docker/1", version_1("cpu,cpuacct", "250000"), 3),
        ("3:cpuacct,cpu:/job\n0::/", version_1("cpu/job", "500000") | version_1("cpu", "-1"), 5),
    ],
)
def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch, groups, quotas, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    named = {f"sys/fs/cgroup/{name}": text for name, text in quotas.items()}
    for name, text in (named | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_cpus(tmp_path) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.translate("a", beam_size=0), "beam_size must be from 1 to 256"),
        (lambda t: t.translate("a", beam_size=2.5), "beam_size must be int"),
        (
            lambda t: t.translate("a", beam_size=2, num_hypotheses=3),
            "num_hypotheses must be from 1 to 2",
        ),
        (lambda t: t.translate("a", length_penalty=float("nan")), "finite"),
        (lambda t: t.translate("a", max_decoding_length=10**9), "max_decoding_length"),
        (lambda t: t.translate(["a", None]), "sentence 2 is NoneType"),
        (lambda t: t.translate(b"a"), "not one bytes"),
        (lambda t: t.translate("\ud800"), "not valid Unicode"),
        (lambda t: t.translate_batch(["Bonjour"]), "not a list of tokens"),
        (lambda t: t.translate_batch([[5], [6000]]), "sentence 2 has an id outside"),
        (lambda t: t.translate_batch([[-1]]), "outside the vocabulary"),
        (lambda t: t.translate_batch([[1.5]]), "all tokens or all ids"),
        (lambda t: t.score(["a"], ["a", "b"]), "1 sources, but 2 targets"),
        (lambda t: t.score(["a"], [[2**70]]), "outside the vocabulary"),
        (lambda t: t.score("a", ["b"]), "both be lists"),
        (lambda t: t.score(["a"], "b"), "both be lists"),
        (lambda t: t.translate({"fr": "a"}), "not one dict"),
        (lambda t: t.translate("a", beam=3), "no option beam"),
        (lambda t: t.translate_batch([["Il", "fait", "froid."]]), "not one of the model's pieces"),
        (lambda t: t.decode(np.zeros((2, 512)), np.zeros((2, 256))), r"\[batch, time, 512\]"),
        (lambda t: t.decode(np.zeros((1, 2, 512))), "start state"),
        (lambda t: t.decode(np.zeros((1, 2, 3)), np.zeros((1, 256))), r"\[batch, time, 512\]"),
        (lambda t: t.decode(np.zeros((1, 2, 512)), np.zeros((1, 5))), r"\[1, batch, 256\]"),
        (lambda t: t.decode(np.zeros((2, 2, 512)), np.zeros((1, 256))), "2 memories, but 1"),
        (lambda t: t.decode(np.zeros((1, 2, 512)), np.zeros((1, 256)), [[0, 0]]), "no unmasked"),
        (lambda t: t.decode(np.full((1, 2, 512), np.nan), np.zeros((1, 256))), "NaN"),
        (lambda t: Translator(device="gpu"), "cpu, cuda or cuda:N"),
        (lambda t: Translator(compute_type="float16"), "default, float32, int8"),
        (lambda t: Translator(threads=0), "threads"),
        (lambda t: Translator(torch.nn.Linear(1, 1)), "not Linear"),
    ],
)
def test_mistakes_are_named(translator, call, message):
    with pytest.raises(InputError, match=message):
        call(translator)


def test_what_a_model_cannot_do_is_named(monkeypatch):
    with pytest.raises(ModelError, match="no tokenizer"):
        Translator(models.preset("luong")).translate("a")
    with pytest.raises(ModelError, match="no text encoder"):
        Translator(models.preset("lm")).translate_batch([[4]])
    with pytest.raises(InputError, match="no attention"):
        Translator(models.preset("cho")).translate_batch([[4]], return_attention=True)
    monkeypatch.setenv("PYS2S_ISA", "mmx")
    with pytest.raises(DeviceError, match="this CPU runs"):
        Translator()


def test_repeated_lines_share_nothing():
    first, second = Translator().translate(["Bonjour."] * 2, return_attention=True)
    first.hypotheses[0].ids.clear()
    first.hypotheses[0].attention[:] = 0
    assert second.hypotheses[0].ids and second.hypotheses[0].attention.any()


def test_options_take_arrays_as_lists():
    phrases, translator = np.array([[300, 301]]), Translator(threads=np.int64(1))
    for given in (phrases, list(phrases), torch.tensor(phrases)):
        assert translator.translate("Il pleut.", required_phrases=given) == translator.translate(
            "Il pleut.", required_phrases=phrases.tolist()
        )


def test_padding_is_not_read_as_words(translator):
    lines, model = ["Il pleut.", "Où est la gare la plus proche ?"], translator.model
    ids = model.source_tokenizer.encode(lines)
    expected = translator.translate_batch(ids)

    def padded(sentences, filler):
        return pad_sequence(list(map(torch.tensor, sentences)), True, filler)

    batch = padded(ids, model.config.pad_id)
    for form in (batch, batch.numpy(), batch.tolist()):
        assert translator.translate_batch(form) == expected
    lengths = torch.tensor(list(map(len, ids)))
    assert translator.translate_batch(padded(ids, -100), lengths=lengths) == expected
    outputs = [result.hypotheses[0].ids for result in expected]
    scored = translator.score(batch, padded(outputs, model.config.pad_id))
    assert scored == translator.score(ids, outputs)
    for wrong in ([1], [1, 99], [1, -1], [1.5, 2], 3):
        with pytest.raises(InputError, match="length"):
            translator.translate_batch(batch, lengths=wrong)


@pytest.mark.parametrize(
    ("source_tokens", "pad_id"), [(None, None), ("? a b c", None), ("? a b <pad>", 3)]
)
def test_the_targets_padding_id_may_be_a_source_word(source_tokens, pad_id):
    config = ModelConfig(
        DecoderConfig(5, 4, 4), EncoderConfig(4, 4, 4, "gru", 1, "forward"), "last"
    )
    source = source_tokens and Tokenizer("whitespace", source_tokens.split())
    target = Tokenizer("whitespace", ["?", "<pad>", "<s>", "</s>", "x"])
    translator = Translator(Seq2Seq(config, source, target))
    assert config.pad_id == 1 and translator.model.source_pad_id == pad_id
    for last in (1, 3):
        length = 1 if last == pad_id else 2
        batch = torch.tensor([[2, last]])
        assert translator.translate_batch(batch) == translator.translate_batch(batch, [length])


def test_a_table_is_not_taken_for_its_column_names(translator):
    table = pytest.importorskip("pandas").DataFrame({"text": ["Il pleut."]})
    with pytest.raises(InputError, match="not a DataFrame: pass a column"):
        translator.translate(table)
    assert translator.translate(table["text"])[0].text == "It's raining."
