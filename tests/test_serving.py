"""Many callers, token streams, and several devices."""

import asyncio
import concurrent.futures
import threading

import pytest

from pys2s import InputError, Translator
from pys2s.engine.workspace import Workspace
from tests import models

LINES = [f"J'ai {i} livres." for i in range(96)]


@pytest.fixture
def batches(monkeypatch):
    """Each batch's size and back end."""
    seen, run = [], Workspace.run

    def recorded(self, job, size, *others):
        seen.append((size.sentences, self._backend))
        return run(self, job, size, *others)

    monkeypatch.setattr(Workspace, "run", recorded)
    return seen


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_that_send_one_line_each_share_batches(batches, threads):
    translator = Translator(threads=threads)

    def ask(i):
        return translator.translate(LINES[i], beam_size=2 + i % 2)

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        results = list(pool.map(ask, range(len(LINES))))
    assert len(batches) < len(LINES) / 2
    assert results == list(map(ask, range(len(LINES))))


def test_tasks_share_batches_but_not_their_mistakes(batches):
    translator = Translator(threads=1)

    async def ask():
        lines = [*LINES, "oui " * 5000, "Non."]
        tasks = [asyncio.create_task(translator.translate_async(line)) for line in lines]
        await asyncio.sleep(0)
        tasks.pop().cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    *results, failure = asyncio.run(ask())
    assert len(batches) < len(LINES) / 2 and isinstance(failure, InputError)
    assert results == translator.translate(LINES)
    for thread in threading.enumerate():
        if thread.name == "pys2s-server":
            thread.join(10)
            assert not thread.is_alive()


@pytest.mark.parametrize("options", [{}, {"sampling_temperature": 1.5, "seed": 3}])
@pytest.mark.parametrize("line", ["Łukasz a acheté 27 livres.", "Il pleut. Je dors.", "Je dors 😴"])
def test_streamed_tokens_add_up_to_the_translation(native, line, options):
    if ". " in line:
        pytest.importorskip("sentencex")  # A GPU's machine may lack it.
    translator = native.translator(None)
    whole = translator.translate(line, beam_size=1, **options).hypotheses[0]
    tokens = list(translator.generate_tokens(line, **options))
    assert "".join(token.text for token in tokens) == whole.text
    assert [token.id for token in tokens] == whole.ids
    assert [token.log_prob for token in tokens] == pytest.approx(whole.token_log_probs, abs=1e-4)
    assert [token.is_last for token in tokens] == [i == 0 for i in range(len(tokens))][::-1]


def test_a_stream_may_be_dropped_or_interleaved(target):
    module = models.lively(models.preset("luong", 6000).config, eos_bias=-9)
    module.source_tokenizer = module.target_tokenizer = Translator().model.source_tokenizer
    translator, options = target.translator(module), {"max_decoding_length": 7}
    next(translator.generate_tokens("Non.", **options))
    streams = [translator.generate_tokens(line, **options) for line in LINES[:2]]
    found = zip(*((a.id, b.id) for a, b in zip(*streams, strict=True)), strict=True)
    expected = translator.translate(LINES[:2], beam_size=1, **options)
    assert list(map(list, found)) == [result.hypotheses[0].ids for result in expected]
    with pytest.raises(InputError, match="single hypothesis"):
        translator.generate_tokens("Oui.", beam_size=2)


@pytest.mark.parametrize("cuda", ["emulator"], indirect=True)
def test_two_devices_share_a_job(cuda, batches):
    module, sources = models.preset("luong"), models.sentences(24)
    results = Translator(module, "cuda:0,cuda:1").translate_batch(sources, max_batch_size=2)
    assert len({backend for _, backend in batches}) == 2
    expected = Translator(module).translate_batch(sources)
    assert [r.hypotheses[0].ids for r in results] == [r.hypotheses[0].ids for r in expected]
    with pytest.raises(InputError, match="different GPUs"):
        Translator(module, "cuda:0,cuda:0")


def test_a_request_keeps_the_glossary_that_it_was_sent_with():
    translator, glossary, words = Translator(threads=1), {}, ["van", "truck", "bus"]

    async def ask():
        tasks = []
        for word in words:
            glossary["voiture"] = word
            tasks.append(
                asyncio.create_task(translator.translate_async("Ma voiture.", glossary=glossary))
            )
            await asyncio.sleep(0)
        return await asyncio.gather(*tasks)

    assert all(word in result.text for word, result in zip(words, asyncio.run(ask()), strict=True))


@pytest.mark.parametrize("failure", [ValueError, MemoryError, SystemExit, GeneratorExit])
def test_a_request_that_fails_spoils_no_other(monkeypatch, failure):
    def fail_on_one(line):
        if line == LINES[7]:
            raise failure

    translator = Translator(threads=1)
    expected = [result.text for result in translator.translate(LINES)]
    monkeypatch.setattr("pys2s.pipeline.text.line_problem", fail_on_one)
    for _ in range(2):
        with concurrent.futures.ThreadPoolExecutor(32) as pool:
            answers = [pool.submit(translator.translate, line) for line in LINES]
        assert isinstance(answers.pop(7).exception(), failure)
        assert [answer.result().text for answer in answers] == expected[:7] + expected[8:]


@pytest.mark.parametrize("line", ["", " "])
def test_the_stream_of_a_blank_line_has_a_last_token(line):
    tokens = list(Translator().generate_tokens(line))
    assert [(token.text, token.is_last) for token in tokens] == [("", True)]


def test_callers_whose_long_patterns_differ_only_at_the_end_get_their_own():
    translator = Translator()
    start = "|".join(f"produit{i}" for i in range(40))

    async def both():
        calls = [
            translator.translate_async("Le chat voit le chien.", protect_patterns=f"{start}|{word}")
            for word in ("chat", "chien") * 8
        ]
        return [result.text for result in await asyncio.gather(*calls)]

    texts = asyncio.run(both())
    assert [("chat" in text, "chien" in text) for text in texts] == [
        (True, False),
        (False, True),
    ] * 8
