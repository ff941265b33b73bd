"""Finding a model's folder, mostly against a small mock of the Hub."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants

from pys2s.errors import ModelError
from pys2s.pretrained.hub import find_folder, read_licence

MODEL = "owner/model"
FIRST_COMMIT = "1" * 40
SECOND_COMMIT = "2" * 40
SMALL_FILES = {
    "config.json": b'{"model_type": "marian"}',
    "README.md": b"---\nlicense: mit\n---\n",
    "source.spm": b"source",
    "target.spm": b"target",
    "vocab.json": b"{}",
    "tokenizer_config.json": b'{"separate_vocabs": false}',
}
UNWANTED_FILES = {"tf_model.h5": b"tf", "rust_model.ot": b"rust", "onnx/config.json": b"onnx"}
WEIGHTS = {"model.safetensors": bytes(2_000_000)}
SHARDED_WEIGHTS = {
    "model.safetensors.index.json": b'{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}',
    "1.safetensors": b"first",
    "2.safetensors": b"second",
}
TORCH_WEIGHTS = {"pytorch_model.bin": b"torch"}


class MockHub(HTTPServer):
    """Serves one model, with the status codes and headers of the real Hub."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = SMALL_FILES | UNWANTED_FILES | WEIGHTS
        self.commits = {FIRST_COMMIT: self.files}
        self.refs = {"main": FIRST_COMMIT}
        self.gated = False
        self.forbidden = set()
        self.requests = []
        self.downloads = []

    def use_weights(self, weights):
        del self.files["model.safetensors"]
        self.files.update(weights)

    def answer(self, method, path):
        """Returns the status, headers and body for a request."""
        self.requests.append(path)
        name = None
        if path.startswith(f"/api/models/{MODEL}/revision/"):
            revision = unquote(path.rpartition("/")[2])
        elif path.startswith(f"/{MODEL}/resolve/"):
            revision, name = map(unquote, path.split("/", 5)[4:])
        else:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self.commits[commit]
        if name is None:
            siblings = [{"rfilename": each, "size": len(data)} for each, data in files.items()]
            return 200, {}, json.dumps({"id": MODEL, "sha": commit, "siblings": siblings}).encode()
        if self.gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if name in self.forbidden:
            return 403, {}, b""
        if name not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        if method == "GET":
            self.downloads.append(name)
        etag = hashlib.sha256(files[name]).hexdigest()
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'}, files[name]


class MockHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.answer(self.command, urlsplit(self.path).path)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def use_endpoint(monkeypatch, url):
    """Does what HF_ENDPOINT does, which huggingface_hub reads only when it is imported."""
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    # The library's default client keeps the endpoint that it saw on import: not the mock's.
    import huggingface_hub.hf_api  # noqa: F401

    with MockHub() as server:
        use_endpoint(monkeypatch, server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def refusal(*arguments, **keywords):
    """Returns the message of the error that `find_folder` raises, which must be one line."""
    with pytest.raises(ModelError) as caught:
        find_folder(*arguments, **keywords)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def fill_cache_like_transformers(*names):
    """Asks for each file by branch, which also records those that the model lacks."""
    for name in names:
        try:
            huggingface_hub.hf_hub_download(MODEL, name)
        except huggingface_hub.errors.EntryNotFoundError:
            continue


def test_a_folder_wins_over_a_hub_id(hub):
    Path(MODEL).mkdir(parents=True)
    assert find_folder(MODEL) == Path(MODEL)
    assert find_folder(Path(MODEL)) == Path(MODEL)
    assert "only a Hub id can have a revision" in refusal(MODEL, revision="main")
    assert not hub.requests


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "model").mkdir()
    assert find_folder("~/model") == tmp_path / "model"


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        (Path(MODEL), "does not exist"),
        ("./model", "does not exist"),
        ("/nowhere/model", "does not exist"),
        ("~nobody-at-all/model", "does not exist"),
        ("models/fr-en", "because models/ does"),
        ("models/notes.txt", "it is a file"),
        ("t5-small", "does not exist, and a Hub id has the form owner/name"),
        ("", "owner/name"),
        ("a/b/c", "owner/name"),
        ("owner/two words", "owner/name"),
        ("owner/a--b", "owner/name"),
        pytest.param("owner/" + "x" * 300, "owner/name", id="long"),
    ],
)
def test_a_missing_folder_is_not_looked_for_on_the_hub(hub, name, hint):
    Path("models").mkdir()
    Path("models/notes.txt").touch()
    message = refusal(name)
    assert f"{name} is not a model folder" in message
    assert hint in message
    assert not hub.requests


@pytest.mark.parametrize(
    ("offered", "wanted"),
    [
        (WEIGHTS | TORCH_WEIGHTS, WEIGHTS),
        (SHARDED_WEIGHTS | TORCH_WEIGHTS, SHARDED_WEIGHTS),
        (TORCH_WEIGHTS, TORCH_WEIGHTS),
    ],
)
def test_only_the_needed_files_are_downloaded_and_only_once(hub, offered, wanted):
    hub.use_weights(offered)
    folder = find_folder(MODEL)
    assert contents(folder) == SMALL_FILES | wanted
    hub.requests.clear()
    assert find_folder(MODEL) == folder
    assert find_folder(MODEL, FIRST_COMMIT) == folder
    assert not hub.requests
    assert huggingface_hub.try_to_load_from_cache(MODEL, "vocab.json") == str(folder / "vocab.json")


def test_a_download_is_announced_with_its_size(hub, capsys):
    find_folder(MODEL)
    output = capsys.readouterr()
    assert f"Downloading {MODEL} (2 MB)" in output.err
    assert not output.out
    find_folder(MODEL)
    assert not capsys.readouterr().err


def test_a_refused_model_costs_only_its_config(hub):
    def check_config(config):
        raise ModelError(f"{config['model_type']} is not supported")

    assert refusal(MODEL, check_config=check_config) == "marian is not supported"
    assert hub.downloads == ["config.json"]


def test_all_files_come_from_one_commit(hub):
    hub.commits[SECOND_COMMIT] = hub.files | {"vocab.json": b"newer"}
    first = find_folder(MODEL, check_config=lambda config: hub.refs.update(main=SECOND_COMMIT))
    assert contents(first) == SMALL_FILES | WEIGHTS


def test_a_revision_has_its_own_folder(hub):
    hub.commits[SECOND_COMMIT] = hub.files | {"vocab.json": b"newer"}
    hub.refs["refs/pr/1"] = SECOND_COMMIT
    for _ in range(2):
        hub.requests.clear()
        assert contents(find_folder(MODEL))["vocab.json"] == b"{}"
        assert contents(find_folder(MODEL, "refs/pr/1"))["vocab.json"] == b"newer"
    assert not hub.requests


def test_a_cache_that_transformers_filled_is_complete(hub):
    hub.use_weights(TORCH_WEIGHTS)
    fill_cache_like_transformers(
        *SMALL_FILES.keys() - {"README.md"},
        "pytorch_model.bin",
        "generation_config.json",
        "target_vocab.json",
    )
    hub.requests.clear()
    assert find_folder(MODEL).name == FIRST_COMMIT
    assert not hub.requests


@pytest.mark.parametrize(
    "lacking", ["config.json", "target.spm", "tokenizer_config.json", "2.safetensors"]
)
def test_a_half_finished_download_is_completed(hub, lacking):
    hub.use_weights(SHARDED_WEIGHTS)
    names = {*SMALL_FILES, *SHARDED_WEIGHTS, "generation_config.json", "target_vocab.json"}
    fill_cache_like_transformers(*names - {lacking})
    hub.downloads.clear()
    assert contents(find_folder(MODEL)) == SMALL_FILES | SHARDED_WEIGHTS
    assert hub.downloads == [lacking]


def test_cached_weights_are_not_downloaded_in_a_second_format(hub):
    hub.files.update(TORCH_WEIGHTS)
    fill_cache_like_transformers("config.json", "pytorch_model.bin")
    assert contents(find_folder(MODEL)) == SMALL_FILES | TORCH_WEIGHTS


def test_a_failed_download_is_not_taken_as_complete(hub, monkeypatch):
    hub.forbidden = {"tokenizer_config.json"}
    assert "HTTP status 403" in refusal(MODEL)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "not fully downloaded" in refusal(MODEL, FIRST_COMMIT)


def test_offline_mode_is_obeyed(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal(MODEL)
    assert not hub.requests


def test_a_cache_that_does_not_record_absent_files_works_offline(hub, monkeypatch):
    folder = find_folder(MODEL)
    shutil.rmtree(folder.parents[1] / ".no_exist")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find_folder(MODEL) == folder


def test_no_network(hub, monkeypatch):
    # A port that is bound but does not listen refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_endpoint(monkeypatch, f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "the Hub cannot be reached" in refusal(MODEL)


def test_the_hubs_refusals_say_what_to_do(hub):
    assert "check the spelling" in refusal("owner/modle")
    assert "no branch, tag or commit 'v9'" in refusal(MODEL, "v9")
    assert "is not a branch, tag or commit" in refusal(MODEL, "../main")
    hub.gated = True
    assert "is gated" in refusal(MODEL)


@pytest.mark.parametrize(
    ("lacking", "message"),
    [
        ("config.json", "no config.json"),
        ("vocab.json", "no tokenizer files"),
        ("model.safetensors", "no model.safetensors or pytorch_model.bin"),
    ],
)
def test_a_repository_without_a_needed_file(hub, lacking, message):
    del hub.files[lacking]
    assert message in refusal(MODEL)
    assert set(hub.downloads) <= {"config.json"}


def test_a_cached_model_is_found_without_heavy_imports(hub):
    folder = find_folder(MODEL)
    script = f"""
import sys
from pys2s.pretrained import hub, tensors
print(hub.find_folder({MODEL!r}))
heavy = ["huggingface_hub.hf_api", "huggingface_hub.utils", "ml_dtypes", "torch", "transformers"]
print([name for name in heavy if name in sys.modules])
"""
    settings = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | settings, cwd=Path(__file__).parents[1]
    )
    assert output.decode().splitlines() == [str(folder), "[]"]


def test_a_real_model():
    try:
        folder = find_folder("google-t5/t5-small")
    except ModelError as error:
        if "not fully downloaded" not in str(error):
            raise
        pytest.skip("the Hub cannot be reached")
    assert json.loads((folder / "config.json").read_text())["model_type"] == "t5"
    assert (folder / "model.safetensors").stat().st_size > 200e6
    assert (folder / "tokenizer.json").is_file()


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("---\ntags:\n- translation\nlicense: 'cc-by-nc-4.0'\n---\n# Title", "cc-by-nc-4.0"),
        ("\ufeff---\r\nlicense: mit\r\n---\r\n", "mit"),
        ("---\nlicense:\n- mit\n- apache-2.0\n---\n", "mit, apache-2.0"),
        ("---\nlicense: other\nlicense_name: research-only\n---\n", "research-only"),
        ("---\nlanguage: no\n---\nlicense: mit\n---\n", None),
        ("# Title\nlicense: mit\n", None),
        ("---\nlicense: [\n---\n", None),
        ("---\njust text\n---\n", None),
        (None, None),
    ],
)
def test_read_licence(tmp_path, card, licence):
    if card is not None:
        (tmp_path / "README.md").write_bytes(card.encode())
    assert read_licence(tmp_path) == licence


def test_a_timeout_that_means_never(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert (find_folder("owner/model") / "config.json").is_file()
