"""The tokenizers and languages of pretrained models, checked against transformers'."""

import functools
import json
import pickle
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest
import transformers

from pys2s.errors import InputError, ModelError
from pys2s.pretrained import language_tables
from pys2s.pretrained.language_codes import best_matches, two_letter_code
from pys2s.pretrained.languages import Frame
from pys2s.pretrained.tokenizer_files import SETTINGS_FILES, VOCABULARY_FILES
from pys2s.pretrained.tokenizers import load_tokenizers
from tests.pretrained_tokenizers import FAMILIES, TEXT, embedding_sizes, save_tokenizer

AWKWARD = (
    "A dash – and a longer one — and a hyphen-ated word",
    "  two  spaces,   or three",
    "a trailing space ",
    "tabs\tand\nline breaks",
    "emoji 😀😀 and 👩‍👩‍👧 here",
    "no-break\u00a0space\u202f?",
    "日本語 and ไทย and العربية",
    "the ﬁne cafe\u0301 has ½ a ▁mark",
    "Bonjour, ça va ? Oui !",
)
LITERALS = ("</s>", "<s>", "<pad>", "<unk>", "<mask>", "<extra_id_0>")
LITERALS += ("deu_Latn", "de_DE", "__de__", ">>deu<<")
# Each family as it is saved, and without the files that some real folders lack.
LAYOUTS = [(family, "") for family in FAMILIES]
LAYOUTS += [(family, "tokenizer.json") for family in ("bart", "mbart", "mbart50", "nllb", "t5")]
LAYOUTS += [(family, "*.model") for family in ("mbart", "mbart50", "nllb", "t5", "mt5")]
LAYOUTS += [("bart", "merges.txt")]
T5_CONFIG = {
    "task_specific_params": {
        "summarization": {"prefix": "summarize: "},
        "translation_en_to_de": {"prefix": "translate English to German: "},
        "translation_en_to_ro": {"prefix": "in Romanian, please: "},
    }
}


class Saved:
    """A folder with a tokenizer, and transformers' reading of it."""

    def __init__(self, folder, reference):
        self.folder, self.reference = folder, reference
        self.sizes = embedding_sizes(reference)

    def load(self, config=None, extra_rows=0):
        return load_tokenizers(self.folder, config or {}, *(n + extra_rows for n in self.sizes))

    def frame(self, source, target, config=None):
        return self.load(config).languages.frame(source, target)

    def id(self, token):
        return self.reference.convert_tokens_to_ids(token)

    def set(self, name="tokenizer_config.json", **settings):
        path = self.folder / name
        old = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(old | settings))
        return self


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    @functools.cache
    def original(family):
        folder = tmp_path_factory.mktemp(family)
        return folder, save_tokenizer(family, folder)

    return original


@pytest.fixture
def saved(originals, tmp_path):
    """Returns a function that makes a copy of a family's folder, for a test to change."""

    def copy(family, without=""):
        folder, reference = originals(family)
        shutil.copytree(folder, tmp_path / family, ignore=shutil.ignore_patterns(without))
        return Saved(tmp_path / family, reference)

    return copy


def expected_text(reference, ids):
    text = reference.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return text.replace("\n", " ").replace("\r", " ").strip()


def check_against_transformers(loaded, reference, lines):
    lines = list(lines)
    sources = reference(lines, add_special_tokens=False).input_ids
    assert loaded.source.encode(lines) == sources
    targets = sources
    if isinstance(reference, transformers.MarianTokenizer):
        targets = reference(text_target=lines, add_special_tokens=False).input_ids
    assert loaded.target.encode(lines) == targets
    assert loaded.target.decode(targets) == [expected_text(reference, ids) for ids in targets]


def check_literals_are_text(tokenizer):
    for literal in LITERALS:
        line = f"a {literal} b{literal}"
        (ids,), (tokens,) = tokenizer.encode([line]), tokenizer.split([line])
        assert tokenizer.special_ids.isdisjoint(ids)
        assert tokenizer.to_ids(tokens) == ids
        assert tokenizer.join([tokens]) == [line]


@pytest.mark.parametrize(("family", "without"), LAYOUTS)
def test_ids_and_text_are_those_of_transformers(saved, family, without):
    folder = saved(family, without)
    lines = TEXT + AWKWARD
    if family == "nllb":
        # transformers makes a token of a trailing space, which the model's training never did.
        lines = [line.rstrip() for line in lines]
    if family == "mt5":
        # transformers does not spell unknown characters in bytes, as the model's training did.
        lines = TEXT + AWKWARD[1:4]
    check_against_transformers(folder.load(), folder.reference, lines)


@pytest.mark.parametrize("family", ["bart", "mbart", "mbart50", "nllb", "t5", "mt5"])
def test_every_file_of_a_folder_gives_the_same_tokenizer(saved, family):
    folder = saved(family)
    first = folder.load().source
    (folder.folder / "tokenizer.json").rename(folder.folder / "aside")
    without_json = folder.load().source
    (folder.folder / "aside").rename(folder.folder / "tokenizer.json")
    for path in folder.folder.glob("*.model"):
        path.unlink()
    # The two libraries spell out a sentinel of mT5 differently, though neither gives its id.
    lines = [*AWKWARD, *(literal for literal in LITERALS if "extra_id" not in literal)]
    for other in (without_json, folder.load().source):
        assert (other.tokens, other.special_ids) == (first.tokens, first.special_ids)
        assert other.encode(lines) == first.encode(lines)


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"marian-multi", "mt5"}))
def test_any_ids_decode_as_in_transformers(saved, family):
    folder = saved(family)
    rng = random.Random(0)
    sentences = [rng.choices(range(folder.sizes[1]), k=12) for _ in range(200)]
    expected = [expected_text(folder.reference, ids) for ids in sentences]
    assert folder.load().target.decode(sentences) == expected


@pytest.mark.parametrize(("family", "without"), LAYOUTS)
def test_special_tokens_in_a_line_are_text(saved, family, without):
    check_literals_are_text(saved(family, without).load().source)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_rest_of_the_tokenizer_interface(saved, family, tmp_path):
    loaded = saved(family).load()
    tokenizer = loaded.source
    assert (loaded.target is tokenizer) == (not family.startswith("marian"))
    assert tokenizer.encode(["", " \t "]) == [[], []]
    assert tokenizer.unk_id not in tokenizer.special_ids

    line = "le  gouvernement, 😀 ici"
    (tokens,), numbers = tokenizer.split([line]), tokenizer.words_of(line)
    words = [[t for t, n in zip(tokens, numbers, strict=True) if n == word] for word in range(4)]
    assert tokenizer.join(words) == line.split()
    assert tokenizer.word_numbers([*tokens, "</s>"]) == [*numbers, -1]

    continues = tokenizer.continues_word()
    first, *others = tokenizer.encode_phrase("eueue")
    assert not continues[first]
    assert {continues[i] for i in others} == {True}
    assert not any(continues[i] for i in tokenizer.special_ids)
    (before,), (whole,) = tokenizer.encode(["le"]), tokenizer.encode(["le jardin"])
    assert before + tokenizer.encode_phrase("jardin") == whole

    copied = pickle.loads(pickle.dumps(loaded))
    assert copied.source.encode(AWKWARD) == tokenizer.encode(AWKWARD)
    assert copied.source.fingerprint() == tokenizer.fingerprint()
    with pytest.raises(InputError, match="a list of lines"):
        tokenizer.encode("one line")
    with pytest.raises(ModelError, match="cannot be saved"):
        tokenizer.save(tmp_path, "source")


def test_the_fingerprint_tells_subword_models_apart(saved):
    source, target, _ = saved("marian").load()
    assert source.tokens == target.tokens
    assert source.fingerprint() != target.fingerprint()


@pytest.mark.parametrize("without", ["", "*.model"])
def test_mt5_spells_unknown_characters_in_bytes(saved, without):
    tokenizer = saved("mt5", without).load().source
    assert tokenizer.decode(tokenizer.encode(["a 😀 日本"])) == ["a 😀 日本"]
    assert tokenizer.join([["▁a", "<0x0A>", "b"]]) == ["a b"]
    assert tokenizer.impossible_token(["<0x0A>", "日本"]) == "日本"


def test_rows_without_a_token_decode_to_nothing(saved):
    folder = saved("t5")
    tokenizer, size = folder.load(extra_rows=28).target, folder.sizes[1]
    assert len(set(tokenizer.tokens)) == len(tokenizer.tokens) == size + 28
    (ids,) = tokenizer.encode(["the house"])
    assert tokenizer.decode([[size, *ids, size + 27]]) == ["the house"]


def test_tokens_without_a_row_are_never_produced(saved):
    folder = saved("bart")
    size = folder.sizes[0] - 20
    assert max(map(max, folder.load().source.encode(TEXT))) >= size
    tokenizer = folder.load(extra_rows=-20).source
    assert len(tokenizer.tokens) == size
    assert max(*map(max, tokenizer.encode(TEXT)), *tokenizer.special_ids) < size


@pytest.mark.parametrize("family", ["marian", "bart", "nllb", "t5"])
def test_words_added_in_fine_tuning_are_found(saved, family):
    folder = saved(family)
    reference = type(folder.reference).from_pretrained(folder.folder)
    reference.add_tokens(["{", "{{", "COVID"])
    reference.save_pretrained(folder.folder)
    tokenizer = Saved(folder.folder, reference).load().source
    lines = ["le{{COVID{les", "le COVID" if family != "nllb" else "COVID est"]
    assert tokenizer.encode(lines) == reference(lines, add_special_tokens=False).input_ids


def test_a_language_added_in_fine_tuning_can_be_chosen(saved):
    folder = saved("nllb")
    reference = type(folder.reference).from_pretrained(folder.folder)
    reference.add_tokens(["tyv_Cyrl"], special_tokens=True)
    reference.save_pretrained(folder.folder)
    assert Saved(folder.folder, reference).frame("ru", "tyv").forced_id == folder.sizes[0]


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_threads_get_the_same_ids(saved, family):
    tokenizer = saved(family).load().source
    lines = TEXT * 15
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda threads: tokenizer.encode(lines, threads), [1, 2] * 2))
    assert results == [tokenizer.encode(lines)] * 4


def test_loading_is_light_and_a_fork_is_silent(saved):
    script = """
import os, pathlib, sys
from pys2s.pretrained.tokenizers import load_tokenizers
load_tokenizers(pathlib.Path(sys.argv[1]), {}, 400, 400).source.encode(["a line"])
assert "tokenizers" not in sys.modules
bart = load_tokenizers(pathlib.Path(sys.argv[2]), {}, 400, 400).source
ids = bart.encode(["a line"] * 300, 2)
assert not {"torch", "transformers"} & set(sys.modules)
if not os.fork():
    os._exit(bart.encode(["a line"] * 300, 2) != ids)
assert os.wait()[1] == 0
"""
    command = [sys.executable, "-W", "ignore", "-c", script, saved("t5").folder]
    result = subprocess.run(
        [*command, saved("bart").folder],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_folder_without_a_tokenizer(tmp_path):
    assert load_tokenizers(tmp_path, {"model_type": "t5"}, 10, 10) is None


def test_another_kind_of_tokenizer_is_refused(saved):
    with pytest.raises(ModelError, match="BertTokenizer"):
        saved("bart").set(tokenizer_class="BertTokenizer").load({"model_type": "bart"})


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"a": ', b"\xff\xfe\x00 x y"])
@pytest.mark.parametrize(
    ("family", "without", "name"),
    [
        ("marian", "", "source.spm"),
        ("marian", "", "target.spm"),
        ("marian", "", "vocab.json"),
        ("marian", "", "tokenizer_config.json"),
        ("marian-separate", "", "target_vocab.json"),
        ("bart", "", "tokenizer.json"),
        ("t5", "*.model", "tokenizer.json"),
        ("t5", "", "spiece.model"),
        ("t5", "", "special_tokens_map.json"),
    ],
)
def test_a_damaged_file_is_named_in_one_line(saved, family, without, name, content):
    folder = saved(family, without)
    (folder.folder / name).write_bytes(content)
    with pytest.raises(ModelError, match=rf"\A.*{name} is damaged\Z"):
        folder.load()


def test_a_missing_file_is_named(saved):
    with pytest.raises(ModelError, match="cannot read .*target.spm"):
        saved("marian", "target.spm").load()


def test_merges_of_another_vocabulary_are_refused(saved):
    folder = saved("bart", "tokenizer.json")
    (folder.folder / "merges.txt").write_text("#version: 0.2\nzzz qqq\n")
    with pytest.raises(ModelError, match="merges.txt is damaged"):
        folder.load()


@pytest.mark.parametrize(
    ("family", "french", "german"),
    [
        ("m2m100", "fr", "de"),
        ("nllb", "fra_Latn", "deu_Latn"),
        ("mbart", "fr_XX", "de_DE"),
        ("mbart50", "fr_XX", "de_DE"),
    ],
)
def test_language_tokens_are_placed_as_in_transformers(saved, family, french, german):
    folder = saved(family)
    reference = type(folder.reference).from_pretrained(folder.folder, src_lang=french)
    loaded = folder.load()
    frame = loaded.languages.frame(french, german)
    (ids,) = loaded.source.encode(["Bonjour"])
    assert [*frame.prefix_ids, *ids, *frame.suffix_ids] == reference("Bonjour").input_ids
    target = folder.id("__de__" if family == "m2m100" else german)
    expected = (target, None) if family == "mbart" else (None, target)
    assert (frame.start_id, frame.forced_id) == expected
    assert frame.source_code == "fr"
    assert loaded.languages.translates == (family != "mbart")
    for pair in [("fr", "de"), ("fra", "deu"), ("fra_Latn", "deu_Latn"), ("FR", "de-DE")]:
        assert loaded.languages.frame(*pair) == frame

    # The folder says that its source is English only because transformers wrote that there.
    for pair, message in [
        ((None, "de"), "needs source_language"),
        (("fr", None), "needs target_language"),
        (("fr", "tlh"), "has no target_language 'tlh'"),
        (("tlh", "de"), "has no source_language 'tlh'"),
    ]:
        with pytest.raises(InputError, match=f"{message}: choose from .* {german},"):
            loaded.languages.frame(*pair)


@pytest.mark.parametrize(
    ("family", "config", "token", "codes"),
    [
        ("m2m100", {"model_type": "m2m_100"}, "__{}__", language_tables.M2M100["m2m100"]),
        ("nllb", {"tokenizer_class": "NllbTokenizer"}, "{}", language_tables.NLLB),
        ("mbart", {"model_type": "mbart"}, "{}", language_tables.MBART_25),
        ("mbart50", {"tokenizer_class": "MBart50TokenizerFast"}, "{}", language_tables.MBART_50),
    ],
)
def test_languages_have_their_ids_in_a_folder_that_lists_none(saved, family, config, token, codes):
    folder = saved(family, "tokenizer*.json")
    (folder.folder / "added_tokens.json").unlink(missing_ok=True)
    languages = folder.load(config).languages
    for code in codes:
        frame = languages.frame(code, code)
        assert (frame.forced_id or frame.start_id) == folder.id(token.format(code))


def test_nllb_in_the_legacy_order(saved):
    folder = saved("nllb").set(legacy_behaviour=True, src_lang="fra_Latn")
    frame = folder.frame("fr", "de")
    expected = type(folder.reference).from_pretrained(folder.folder)("").input_ids
    assert (frame.prefix_ids, list(frame.suffix_ids)) == ((), expected)


def test_an_ambiguous_language_lists_its_meanings(saved):
    with pytest.raises(InputError, match="ambiguous: choose from zho_Hans, zho_Hant$"):
        saved("nllb").frame("en", "zh")


@pytest.mark.parametrize(
    ("code", "choices", "expected"),
    [
        ("ar", language_tables.NLLB, ["arb_Arab"]),
        ("fa", language_tables.NLLB, ["pes_Arab"]),
        ("no", language_tables.NLLB, ["nob_Latn"]),
        ("zh-Hant", language_tables.NLLB, ["zho_Hant"]),
        ("deu_Cyrl", language_tables.NLLB, []),
        ("arb_Arab", language_tables.MBART_50, ["ar_AR"]),
        ("zh_TW", language_tables.MBART_50, []),
        ("en-US", language_tables.MBART_50, ["en_XX"]),
        ("nso_Latn", language_tables.M2M100["m2m100"], ["ns"]),
        ("be", ["bel", "bel_Latn"], ["bel"]),
        ("nb", ["nob", "nor", "nno"], ["nob"]),
        ("por", ["pt", "pt_BR"], ["pt"]),
        ("zh", ["cmn_Hans", "cmn_Hant", "yue"], ["cmn_Hans", "cmn_Hant"]),
    ],
)
def test_matching_codes(code, choices, expected):
    assert best_matches(code, choices) == expected


def test_two_letter_codes():
    codes = ["zul_Latn", "aar", "swh_Latn", "ceb", "ROMANCE", None]
    assert list(map(two_letter_code, codes)) == ["zu", "aa", "sw", None, None, None]


def test_fine_tuning_leaves_default_languages(saved):
    folder = saved("mbart50")
    expected, other = folder.frame("en", "ro"), folder.frame("fr", "de")
    folder.set(src_lang="en_XX", tgt_lang="ro_RO")
    assert folder.frame(None, None) == expected
    assert folder.frame("fr", "de") == other
    folder.set(src_lang="fr_XX")
    folder.set("generation_config.json", forced_bos_token_id=folder.id("de_DE"))
    assert folder.frame(None, None) == other

    folder = saved("mbart")
    config = {"decoder_start_token_id": folder.id("ro_RO")}
    assert folder.frame("en", None, config) == folder.frame("en", "ro")


def test_marian_with_one_pair(saved):
    folder = saved("marian")
    expected = Frame((), (folder.id("</s>"),), source_code="fr")
    assert folder.load().languages.translates
    assert folder.frame(None, None) == folder.frame("fra", "eng_Latn") == expected
    with pytest.raises(InputError, match="no target_language 'de': choose from en$"):
        folder.frame("fr", "de")
    with pytest.raises(InputError, match="no source_language 'es': choose from fr$"):
        folder.frame("es", None)
    for group in ("ROMANCE", "roa", "fr+es", None):
        folder.set(source_lang=group)
        assert folder.frame("es", None).source_code == "es"
        assert folder.frame(None, None).source_code is None


def test_marian_with_several_targets(saved):
    folder = saved("marian-multi")
    loaded = folder.load()
    frame = loaded.languages.frame(None, "de")
    (ids,) = loaded.source.encode(["the house"])
    expected = folder.reference(">>deu<< the house").input_ids
    assert [*frame.prefix_ids, *ids, *frame.suffix_ids] == expected
    assert (frame.source_code, frame.forced_id) == ("en", None)
    for target in (None, "es"):
        with pytest.raises(InputError, match="choose from deu, fra, srp_Cyrl, srp_Latn$"):
            loaded.languages.frame(None, target)


def test_bart_has_no_languages(saved):
    folder = saved("bart")
    assert not folder.load().languages.translates
    assert folder.frame(None, None) == Frame((folder.id("<s>"),), (folder.id("</s>"),))
    for pair in [("en", None), (None, "de")]:
        with pytest.raises(InputError, match="no languages"):
            folder.frame(*pair)


def test_the_original_t5_knows_only_the_pairs_in_its_config(saved):
    folder = saved("t5")
    languages = folder.load(T5_CONFIG).languages
    assert not languages.translates
    assert languages.frame(None, None) == Frame(suffix_ids=(folder.id("</s>"),))
    expected = Frame((), (1,), None, None, "in Romanian, please: ", "en")
    expected = expected._replace(task="translation_en_to_ro")
    assert languages.frame(None, "ro") == languages.frame("eng", "ron_Latn") == expected
    for pair in [("de", "en"), ("fr", "de"), (None, "es")]:
        with pytest.raises(InputError, match="only en to de, en to ro$"):
            languages.frame(*pair)
    with pytest.raises(InputError, match="source_prefix"):
        folder.frame("en", "de")


def test_later_t5_models_take_any_pair(saved):
    languages = saved("t5").load(T5_CONFIG | {"feed_forward_proj": "gated-gelu"}).languages
    frame = languages.frame("fra", "el")
    assert (frame.text_prefix, frame.task) == ("translate French to Greek: ", None)
    assert frame.source_code == "fr"
    assert languages.frame("en", "de").task == "translation_en_to_de"
    with pytest.raises(InputError, match="needs source_language"):
        languages.frame(None, "en")
    with pytest.raises(InputError, match="'tlh' is not a language"):
        languages.frame("en", "tlh")


def load_real(folder):
    """Returns our tokenizers and transformers' for a real folder, after comparing them."""
    config = json.loads((folder / "config.json").read_text())
    loaded = load_tokenizers(folder, config, config["vocab_size"], config["vocab_size"])
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    check_against_transformers(loaded, reference, TEXT + AWKWARD)
    check_literals_are_text(loaded.source)
    assert len(loaded.target.tokens) == config["vocab_size"]
    frame = loaded.languages.frame(None, None)
    (ids,) = loaded.source.encode(["Bonjour"])
    assert [*frame.prefix_ids, *ids, *frame.suffix_ids] == reference("Bonjour").input_ids
    return loaded, reference


def download(name):
    files = ["config.json", *VOCABULARY_FILES, *SETTINGS_FILES]
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")


def test_real_t5_keeps_the_space_before_a_question_mark():
    (tokenizer, _, languages), _ = load_real(download("google-t5/t5-small"))
    assert tokenizer.decode(tokenizer.encode(["Tout va bien ?"])) == ["Tout va bien ?"]
    assert languages.frame(None, "de").text_prefix == "translate English to German: "
    with pytest.raises(InputError, match="only en to de, en to fr, en to ro"):
        languages.frame("fr", "en")


def test_real_flan_t5_makes_no_token_of_a_trailing_space(tmp_path):
    ignored = shutil.ignore_patterns("spiece.model", "*.safetensors")
    shutil.copytree(download("google/flan-t5-small"), tmp_path / "flan", ignore=ignored)
    (tokenizer, _, languages), _ = load_real(tmp_path / "flan")
    assert tokenizer.encode(["a word "]) == tokenizer.encode(["a word"])
    assert languages.frame("fr", "en").text_prefix == "translate French to English: "


def test_real_bart_has_no_row_for_its_mask():
    (tokenizer, _, _), reference = load_real(download("facebook/bart-large-cnn"))
    assert reference.mask_token_id == len(tokenizer.tokens)
    assert tokenizer.encode_phrase("Paris") == tokenizer.to_ids(["ĠParis"])
    assert tokenizer.words_of("a no-break\u00a0space") == [0, 1, 1, 1, -1, 2]


def test_real_opus_mt(shared):
    (source, target, _), _ = load_real(shared / "fixtures" / "opus-mt-fr-en")
    # Moses' normalisation would have made the dash a hyphen.
    assert source.unk_id in source.encode(["un tiret — ici"])[0]
    # The config's bos_token_id is 0, but that is an ordinary token.
    assert target.decode([[0]]) == [">"]
    (ids,) = source.encode(["le gouvernement aujourd'hui"])
    assert target.encode(["le gouvernement aujourd'hui"]) != [ids]
    assert target.decode([ids]) == ["le gouvernement aujourd'hui"]
