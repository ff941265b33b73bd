"""Translating while the program exits, forks or is interrupted."""

import subprocess
import sys

import pytest

SETUP = """
import atexit, os, signal, threading, time
import numpy, pys2s
translator = pys2s.Translator(threads=2)
LINES = [f"J'ai {i} livres." for i in range(100)]
CLIP = numpy.log(numpy.random.default_rng(0).dirichlet(numpy.ones(30), 2000))
"""


def run(program, setup=SETUP):
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", setup + program],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.parametrize(
    "work",
    [
        "translator.translate(LINES[0])",
        "translator.translate(LINES)",
        "pys2s.ctc_beam_search([CLIP[:50]])",
        "pys2s.ctc_beam_search([CLIP] * 2, beam_size=9000)",
        "translator.model.source_tokenizer.encode(LINES * 3, 2)",
    ],
)
def test_exit_while_daemon_threads_work(work):
    program = f"""
def work():
    while True:
        {work}
for _ in range(3):
    threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
print("done")
"""
    assert run(program) == ["done"]


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize(
    "later",
    [
        "atexit.register(work)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()",
    ],
)
def test_translating_after_the_main_thread_has_ended(later, used):
    program = f"""
import atexit, threading
def load():
    import pys2s
    return pys2s.Translator(threads=2)
async def one(translator):
    return await translator.translate_async("Il pleut.")
def work():
    import asyncio
    translator = early or load()
    lines = [f"J'ai {{i}} livres." for i in range(100)]
    print(len(translator.translate(lines)), asyncio.run(one(translator)).text)
early = {used} and load()
if early:
    early.translate(["Oui.", "Non."])
{later}
"""
    assert run(program, setup="") == ["100", "It's", "raining."]


def test_iterators_go_on_in_a_forked_child():
    program = """
lines = [f"J'ai {i} livres." for i in range(600)]
expected = translator.translate(lines, max_batch_size=2)
results = translator.translate_iterable(lines, max_batch_size=2)
tokens = translator.generate_tokens("Il fait froid.")
first, start = next(results), next(tokens).text
if not os.fork():
    signal.alarm(60)
    rest = "".join(token.text for token in tokens)
    print([first, *results] == expected, start + rest, flush=True)
    os._exit(0)
os.wait()
"""
    assert run(program) == ["True", "It's", "cold."]


@pytest.mark.parametrize(
    "work",
    [
        "translator.translate(['a ' * 4000, 'y ' * 4000], beam_size=256, min_decoding_length=9000)",
        "pys2s.ctc_beam_search([numpy.tile(CLIP, (50, 1))] * 2, beam_size=65536)",
        "pys2s.ctc_beam_search([CLIP[:3], numpy.tile(CLIP, (50, 1))], beam_size=65536)",
    ],
)
def test_ctrl_c_stops_every_thread(work):
    """Each of these would take far longer than the test waits."""
    program = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {work}
except KeyboardInterrupt:
    used = -1
    while time.process_time() - used > 0.05:
        used = time.process_time()
        time.sleep(0.3)
    print(translator.translate(["Il pleut.", "Je dors."])[0].text)
"""
    assert run(program) == ["It's", "raining."]
