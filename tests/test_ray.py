"""A real Ray cluster on loopback, whose workers are killed mid-job."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from pys2s import InputError, Translator
from tests.test_cli import COMMAND, pys2s
from tests.test_docs import RAY_PAGE, blocks, run_commands
from tests.test_pretrained_cli import FLAGS, TASK, save_model, texts
from tests.test_pretrained_cli import LINES as ENGLISH_LINES

# Ray reads these as it is imported.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
ray = pytest.importorskip("ray")
pytestmark = pytest.mark.xdist_group("ray")

LINES = [f"J'ai {i} livres." for i in range(8000)]


@pytest.fixture(scope="module")
def cluster():
    context = ray.init(
        "local",
        num_cpus=2,
        include_dashboard=False,
        object_store_memory=200 << 20,
        _node_ip_address="127.0.0.1",
    )
    yield context.address_info["address"]
    ray.shutdown()


@pytest.fixture(scope="module")
def expected():
    return [result.text for result in Translator().translate(LINES, beam_size=1)]


def kill_a_worker(title):
    """Among this process's own descendants. Ray names a worker after what it is running."""

    for child in psutil.Process().children(recursive=True):
        try:
            if title in " ".join(child.cmdline()):
                child.send_signal(signal.SIGKILL)
                return True
        except psutil.NoSuchProcess:
            continue
    return False


def test_a_dataset_keeps_its_order_though_a_worker_dies(cluster, expected):
    from pys2s.integrations.ray import translate_dataset

    rows = [{"n": i, "text": line} for i, line in enumerate([*LINES, None])]
    dataset = translate_dataset(ray.data.from_items(rows, override_num_blocks=8), beam_size=1)
    found, killed = [], False
    for row in dataset.iter_rows():
        found.append((row["n"], row["translation"]))
        killed = killed or kill_a_worker("_BatchTranslator")
    assert killed and found == list(enumerate([*expected, None]))
    with pytest.raises(InputError, match="Ray hands out"):
        translate_dataset(dataset, device="cuda:1")


def test_a_file_keeps_its_order_though_a_worker_dies(cluster, expected, tmp_path):
    (tmp_path / "in").write_text("\n".join(LINES))
    flags = ["-i", "in", "-o", "out", "--beam-size", "1", "--ray", cluster]
    with subprocess.Popen([*COMMAND, "translate", *flags], cwd=tmp_path) as job:
        while not (killed := kill_a_worker("_translate_lines")) and job.poll() is None:
            time.sleep(0.02)
    assert killed and job.returncode == 0
    assert (tmp_path / "out").read_text().splitlines() == expected


def test_the_examples_in_the_docs(cluster, capsys):
    (_, commands), (_, code) = blocks(RAY_PAGE)
    run_commands(commands)
    exec(code, {})
    assert "cold" in capsys.readouterr().out


def test_a_pretrained_transformer(cluster, tmp_path):
    from pys2s.integrations.ray import translate_dataset

    save_model(tmp_path / "model", seed=0)
    expected = texts(Translator(tmp_path / "model"))
    dataset = ray.data.from_items([{"text": line} for line in ENGLISH_LINES])
    with pytest.raises(InputError, match="needs target_language"):
        translate_dataset(dataset, tmp_path / "model")
    rows = translate_dataset(dataset, tmp_path / "model", workers=1, **TASK).take_all()
    assert [row["translation"] for row in rows] == expected
    given = "\n".join(ENGLISH_LINES).encode()
    result = pys2s("translate", tmp_path / "model", *FLAGS.split(), "--ray", cluster, given=given)
    assert result.stdout.decode().splitlines() == expected, result.stderr
