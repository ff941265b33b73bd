"""Finds a pretrained model's folder: on disk, in the Hugging Face cache, or by downloading it.

Importing huggingface_hub's client takes about half a second. So a model that is cached already is
found by reading the cache's documented layout, and the client is imported only to download.
"""

import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pys2s.errors import ModelError
from pys2s.files import atomic_write
from pys2s.pretrained.tokenizer_files import SETTINGS_FILES, VOCABULARY_FILES

ConfigCheck = Callable[[dict[str, Any]], None]

# In order of preference. An index names the shards of a model that is stored in several files.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# What is downloaded beside config.json and the weights, if the repository has it.
_SMALL_FILES = ("generation_config.json", "README.md", *VOCABULARY_FILES, *SETTINGS_FILES)
# Each of these sets of files makes a tokenizer.
_TOKENIZERS = (
    {"tokenizer.json"},
    {"source.spm", "target.spm", "vocab.json"},
    {"vocab.json", "merges.txt"},
    {"spiece.model"},
    {"sentencepiece.bpe.model"},
)

_ID_PART = r"\w(?:[\w.-]{0,94}\w)?"
_HUB_ID = re.compile(f"{_ID_PART}/{_ID_PART}", re.ASCII)
_COMMIT = re.compile("[0-9a-f]{40}")
_TIMEOUT_SECONDS = 20
_LONGEST_TIMEOUT_SECONDS = 24 * 3600


class _HubUnreachableError(ModelError):
    """The Hub cannot be asked, because of the network or of HF_HUB_OFFLINE."""


def _accept_any(config: dict[str, Any]) -> None:
    """Accepts every configuration."""


def find_folder(
    name: str | os.PathLike[str],
    revision: str | None = None,
    check_config: ConfigCheck = _accept_any,
) -> Path:
    """Returns the folder for a path or a Hub id, and downloads the model if it is not cached.

    `revision` is a branch, tag or commit on the Hub. Before anything large is downloaded,
    `check_config` is given the parsed config.json, and may raise to refuse the model.
    """
    folder = _existing_folder(name)
    if folder is not None:
        if revision is not None:
            raise ModelError(f"{name} is a folder, and only a Hub id can have a revision")
        return folder

    model_id = _hub_id(name)
    if revision is None:
        revision = "main"
    # A revision becomes a path inside the cache.
    if not revision.isprintable() or {"", ".", ".."} & set(revision.split("/")):
        raise ModelError(f"{revision!r} is not a branch, tag or commit")

    cached = _cached_snapshot(model_id, revision)
    if cached is None or not _can_be_loaded(cached):
        return _download(model_id, revision, check_config)
    if not _unchecked_files(cached):
        return cached
    try:
        return _download(model_id, revision, check_config)
    except _HubUnreachableError:
        # `hf download` leaves no record of the files that a repository lacks, and what it
        # downloaded must work offline.
        return cached


def find_cached_folder(name: str, revision: str | None) -> Path | None:
    """Returns the folder that transformers loaded a model from, if it is still there."""
    folder = _existing_folder(name)
    if folder is None and _HUB_ID.fullmatch(name):
        return _cached_snapshot(name, revision or "main")
    return folder


def read_licence(folder: Path) -> str | None:
    """Returns the licence that the front matter of a folder's README.md names, if any."""
    import yaml

    try:
        card = (folder / "README.md").read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return None
    front_matter = re.match(r"\s*---[ \t]*\n(.*?)\n---", card, re.DOTALL)
    if front_matter is None:
        return None
    try:
        # BaseLoader makes only strings, lists and dictionaries.
        fields = yaml.load(front_matter[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return None
    if not isinstance(fields, dict):
        return None

    licence = fields.get("license")
    if licence == "other":
        licence = fields.get("license_name", licence)
    names = licence if isinstance(licence, list) else [licence]
    return ", ".join(name for name in names if isinstance(name, str)) or None


def find_weights(folder: Path) -> Path | None:
    """Returns the folder's weights file, or the index of its shards."""
    for name in WEIGHT_FILES:
        if (folder / name).is_file():
            return folder / name
    return None


def is_index(name: str) -> bool:
    """Returns whether one of `WEIGHT_FILES` is an index of shards."""
    return name.endswith(".index.json")


def read_index(path: Path) -> dict[str, str]:
    """Returns the file name of each tensor's shard."""
    shards = read_json(path).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise ModelError(f"{path} is damaged: it has no weight_map")
    for shard in shards.values():
        if not isinstance(shard, str) or not re.fullmatch(r"\w[\w .+-]{0,200}", shard):
            raise ModelError(f"{path} names a shard that is not a file beside it: {shard!r:.100}")
    return shards


def read_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object that a file must hold."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} does not hold a JSON object")
    return content


def _existing_folder(name: str | os.PathLike[str]) -> Path | None:
    """Returns the folder that `name` names, with `~` expanded, or None if there is none."""
    # Unlike Path's methods, these accept an unknown user and a name that is too long, and do not
    # take an empty name for the current folder.
    for path in (name, os.path.expanduser(name)):  # noqa: PTH111
        if os.path.isdir(path):  # noqa: PTH112
            return Path(path)
    return None


def _hub_id(name: str | os.PathLike[str]) -> str:
    """Returns `name` as a Hub id. Raises if it looks like a path, which is private to the user."""
    text = os.fspath(name)
    if os.path.isfile(text):  # noqa: PTH113
        raise ModelError(f"{text} is not a model folder: it is a file")
    missing = f"{text} is not a model folder: it does not exist"
    if not isinstance(name, str) or name.startswith((".", "/", "~")):
        raise ModelError(missing)
    if not _HUB_ID.fullmatch(name) or "--" in name or ".." in name or name.endswith(".git"):
        raise ModelError(f"{missing}, and a Hub id has the form owner/name")
    owner = name.partition("/")[0]
    if Path(owner).is_dir():
        raise ModelError(f"{missing}, and it is not taken for a Hub id because {owner}/ does")
    return name


def _cache_folder(model_id: str) -> Path:
    """Returns the model's folder in the cache, which holds `refs`, `snapshots` and `.no_exist`."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"models--{model_id.replace('/', '--')}"


def _cached_snapshot(model_id: str, revision: str) -> Path | None:
    """Returns the cache's folder for a revision, which may hold only some of its files."""
    cache = _cache_folder(model_id)
    commit = revision
    if not _COMMIT.fullmatch(revision):
        try:
            commit = (cache / "refs" / revision).read_text(errors="replace").strip()
        except OSError:
            return None
    snapshot = cache / "snapshots" / commit
    if _COMMIT.fullmatch(commit) and snapshot.is_dir():
        return snapshot
    return None


def _files_in(folder: Path) -> set[str]:
    """Returns the names of a folder's files, without links whose target has been deleted."""
    return {path.name for path in folder.iterdir() if path.is_file()}


def _has_tokenizer(names: set[str]) -> bool:
    return any(files <= names for files in _TOKENIZERS)


def _has_weights(snapshot: Path) -> bool:
    weights = find_weights(snapshot)
    if weights is None:
        return False
    if is_index(weights.name):
        return set(read_index(weights).values()) <= _files_in(snapshot)
    return True


def _can_be_loaded(snapshot: Path) -> bool:
    """Returns whether a snapshot has a config, a tokenizer and all of its weights."""
    names = _files_in(snapshot)
    return "config.json" in names and _has_tokenizer(names) and _has_weights(snapshot)


def _unchecked_files(snapshot: Path) -> list[str]:
    """Returns the optional files that matter and are neither cached nor known not to exist.

    Only files that transformers also asks for count, so that a cache which it filled is complete.
    """
    names = _files_in(snapshot)
    optional = ["generation_config.json", "tokenizer_config.json"]
    if "source.spm" in names:
        optional.append("target_vocab.json")
    else:
        optional.append("tokenizer.json")
    return [
        name
        for name in optional
        if name not in names and not _absence_marker(snapshot, name).exists()
    ]


def _absence_marker(snapshot: Path, name: str) -> Path:
    """Returns the empty file by which the cache records that a commit has no such file."""
    return snapshot.parents[1] / ".no_exist" / snapshot.name / name


def _download(model_id: str, revision: str, check_config: ConfigCheck) -> Path:
    """Downloads the files that the cache lacks, all at one commit, and returns their folder."""
    from huggingface_hub import HfApi, constants

    # People set this very high to mean "never", which overflows a socket's timeout.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_SECONDS)
    api = HfApi(library_name="pys2s")
    with _plain_errors(model_id, revision):
        info = api.model_info(
            model_id, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
        )
    commit = str(info.sha)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}

    def fetch(name: str) -> Path:
        if name not in sizes:
            raise ModelError(f"{model_id} cannot be used: it has no {name}")
        with _plain_errors(model_id, revision):
            return Path(api.hf_hub_download(model_id, name, revision=commit))

    config_path = fetch("config.json")
    check_config(read_json(config_path))
    snapshot = config_path.parent
    if not _has_tokenizer(set(sizes)):
        raise ModelError(f"{model_id} cannot be used: it has no tokenizer files")

    # The weights come last, so that an interrupted download never looks complete.
    needed = [name for name in _SMALL_FILES if name in sizes]
    if not _has_weights(snapshot):
        weights = next((name for name in WEIGHT_FILES if name in sizes), None)
        if weights is None:
            raise ModelError(
                f"{model_id} cannot be used: it has no model.safetensors or pytorch_model.bin"
            )
        if is_index(weights):
            needed += sorted(set(read_index(fetch(weights)).values()))
        else:
            needed.append(weights)

    missing = [name for name in needed if not (snapshot / name).is_file()]
    if missing:
        size = _format_size(sum(sizes.get(name, 0) for name in missing))
        print(f"Downloading {model_id} ({size}) to {snapshot.parents[1]}", file=sys.stderr)
    for name in missing:
        fetch(name)
    _record_download(snapshot, revision)
    return snapshot


def _record_download(snapshot: Path, revision: str) -> None:
    """Records which commit a revision is and which files it lacks, for use without the network."""
    try:
        for name in _unchecked_files(snapshot):
            marker = _absence_marker(snapshot, name)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        # huggingface_hub does this only for files that are asked for by branch or tag.
        if revision != snapshot.name:
            ref = snapshot.parents[1] / "refs" / revision
            ref.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(ref, ref.with_name(f".{uuid.uuid4().hex}")) as stream:
                stream.write(snapshot.name.encode())
    except OSError:
        # A shared cache may be read-only. Its files can be used all the same.
        pass


def _format_size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    if size >= 1e6:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e3:.0f} kB"


@contextmanager
def _plain_errors(model_id: str, revision: str) -> Iterator[None]:
    """Turns huggingface_hub's errors into one line that says what to do."""
    from huggingface_hub import constants, errors

    if constants.HF_HUB_OFFLINE:
        raise _HubUnreachableError(
            f"{model_id} is not fully downloaded, and HF_HUB_OFFLINE forbids downloading it"
        )
    try:
        yield
    except Exception as error:
        # huggingface_hub wraps some of the server's refusals in a message about the network.
        cause: BaseException = error
        if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
            cause = error.__cause__
        if isinstance(cause, errors.GatedRepoError):
            raise ModelError(
                f"{model_id} is gated: accept its terms on its Hub page, then run `hf auth login`"
            ) from error
        if isinstance(cause, errors.RevisionNotFoundError):
            raise ModelError(f"{model_id} has no branch, tag or commit {revision!r}") from error
        if isinstance(cause, errors.RepositoryNotFoundError):
            raise ModelError(
                f"{model_id} is not a model folder or a model on the Hub: check the spelling, "
                "or run `hf auth login` if it is private"
            ) from error
        if isinstance(cause, errors.HfHubHTTPError):
            raise _HubUnreachableError(
                f"{model_id} is not a model folder, and the Hub answered a request for it with "
                f"HTTP status {cause.response.status_code}"
            ) from error
        if isinstance(cause, OSError) and cause.errno:
            # A full disk, or a cache that cannot be written to.
            raise
        # The rest come from the HTTP library, which differs between versions of huggingface_hub.
        reason = str(cause).partition("\n")[0] or type(cause).__name__
        raise _HubUnreachableError(
            f"{model_id} is not fully downloaded, and the Hub cannot be reached: {reason}"
        ) from error
