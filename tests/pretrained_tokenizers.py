"""Tiny tokenizers of each pretrained family, saved in the layout of real folders."""

import functools
import io
import json
import tempfile
from pathlib import Path

import sentencepiece
import tokenizers
import transformers

FAMILIES = (
    "marian",
    "marian-multi",
    "marian-separate",
    "bart",
    "mbart",
    "mbart50",
    "m2m100",
    "nllb",
    "t5",
    "mt5",
)
# The targets of "marian-multi", whose source is English. The other Marians are French to English.
MARIAN_TARGETS = (">>deu<<", ">>fra<<", ">>srp_Cyrl<<", ">>srp_Latn<<")

ENGLISH = (
    "The quick brown fox jumps over the lazy dog.",
    "Where is the nearest railway station, please?",
    "She bought 12 apples, 345 pears and 67,890 grapes at the market!",
    "translate English to German: the house is wonderful.",
    "translate French to Romanian: we don't know what they want.",
    "summarize: the government announced new measures on Monday (see above).",
    'He said: "A well-known writer lives in this village; nobody visits him."',
    "Children were playing in the garden while their parents cooked dinner.",
    "Keep <b>bold</b> text, a file_name and 50% of the price.",
    "You and I should Just Leave Before Night, Or Perhaps Under Very Dark skies.",
)
FRENCH = (
    "Portez ce vieux whisky au juge blond qui fume.",
    "Où est la gare la plus proche, s'il vous plaît ?",
    "Elle a acheté 12 pommes, 345 poires et 67 890 raisins au marché !",
    "Le gouvernement a annoncé de nouvelles mesures lundi (voir plus haut).",
    "Il a dit : « Un écrivain très connu habite peut-être ce village. »",
    "Les enfants jouaient dans le jardin pendant que leurs parents préparaient le dîner.",
    "Bonjour, ça va ? Je ne sais pas ce que vous voulez.",
    "Gardez le texte <b>gras</b>, un nom_de_fichier et 50 % du prix.",
)
GERMAN = (
    "Zwölf Boxkämpfer jagen Viktor quer über den großen Sylter Deich.",
    "Das Haus ist wunderbar, und die Kinder spielen im Garten.",
    "Wo ist der nächste Bahnhof?",
)
TEXT = ENGLISH + FRENCH + GERMAN


def save_tokenizer(family: str, folder: Path):
    """Trains a family's tokenizer, saves it in `folder`, and returns transformers' own.

    Use `embedding_sizes` for the model that goes with it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        drafts = Path(name)
        if family.startswith("marian"):
            tokenizer = _marian(family, drafts)
        elif family == "bart":
            tokenizer = _bart(folder)
        elif family == "m2m100":
            tokenizer = _m2m100(drafts)
        elif family in ("t5", "mt5"):
            tokenizer = _t5(family, folder)
        else:
            tokenizer = _fairseq(family, folder)
        tokenizer.save_pretrained(folder)
    return type(tokenizer).from_pretrained(folder)


def embedding_sizes(tokenizer) -> tuple[int, int]:
    """Returns the rows that the source's and the target's embeddings need for a tokenizer."""
    if getattr(tokenizer, "separate_vocabs", False):
        return len(tokenizer), len(tokenizer.target_encoder)
    # The length of M2M100's tokenizer leaves out its languages.
    size = max(tokenizer.get_vocab().values()) + 1
    return size, size


@functools.cache
def _train(lines, size, **options) -> bytes:
    """Returns a SentencePiece model of about `size` pieces, which is the same every time."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def _pieces(model: bytes) -> list[str]:
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return [processor.id_to_piece(i) for i in range(len(processor))]


def _write_vocabulary(path: Path, tokens) -> str:
    path.write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    return str(path)


def _marian(family, drafts):
    is_multi = family == "marian-multi"
    source = _train(ENGLISH if is_multi else FRENCH, 200)
    target = _train(FRENCH + GERMAN if is_multi else ENGLISH, 200)
    (drafts / "source.spm").write_bytes(source)
    (drafts / "target.spm").write_bytes(target)

    def write(name, pieces):
        if family == "marian-separate":
            # transformers has one padding id for both vocabularies.
            return _write_vocabulary(drafts / name, ["</s>", "<unk>", "<pad>", *sorted(pieces)])
        # As in real folders, the ids are not SentencePiece's, and padding is last.
        return _write_vocabulary(drafts / name, ["</s>", "<unk>", *sorted(set(pieces)), "<pad>"])

    source_pieces, target_pieces = _pieces(source)[3:], _pieces(target)[3:]
    if family == "marian-separate":
        files = {
            "vocab": write("vocab.json", source_pieces),
            "target_vocab_file": write("target_vocab.json", target_pieces),
        }
    else:
        targets = MARIAN_TARGETS if is_multi else ()
        files = {"vocab": write("vocab.json", [*source_pieces, *target_pieces, *targets])}
    return transformers.MarianTokenizer(
        source_spm=str(drafts / "source.spm"),
        target_spm=str(drafts / "target.spm"),
        source_lang="en" if is_multi else "fr",
        target_lang="mul" if is_multi else "en",
        separate_vocabs=family == "marian-separate",
        **files,
    )


def _bart(folder):
    learner = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    learner.train_from_iterator(TEXT, 400, special_tokens=special, show_progress=False)
    learner.save_model(str(folder))
    vocabulary = learner.get_vocab()
    _write_vocabulary(folder / "vocab.json", [*sorted(vocabulary, key=vocabulary.get), "<mask>"])
    return transformers.BartTokenizer.from_pretrained(folder)


def _m2m100(drafts):
    model = _train(TEXT, 250, model_type="bpe")
    (drafts / "sentencepiece.bpe.model").write_bytes(model)
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *sorted(_pieces(model)[3:])]
    codes = transformers.models.m2m_100.tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["m2m100"]
    return transformers.M2M100Tokenizer(
        _write_vocabulary(drafts / "vocab.json", tokens),
        str(drafts / "sentencepiece.bpe.model"),
        additional_special_tokens=[f"__{code}__" for code in codes],
    )


def _t5(family, folder):
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    if family == "t5":
        (folder / "spiece.model").write_bytes(_train(TEXT, 250, **ids))
        return transformers.T5Tokenizer.from_pretrained(folder)
    # mT5's SentencePiece model has a piece for each byte, and holds the sentinels itself.
    sentinels = "▁<extra_id_1>,▁<extra_id_0>"
    model = _train(TEXT, 500, byte_fallback=True, user_defined_symbols=sentinels, **ids)
    (folder / "spiece.model").write_bytes(model)
    return transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0)


def _fairseq(family, folder):
    model = _train(TEXT, 250, model_type="bpe" if family == "nllb" else "unigram")
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    if family == "mbart":
        return transformers.MBartTokenizer.from_pretrained(folder)
    if family == "mbart50":
        return transformers.MBart50Tokenizer.from_pretrained(folder)
    # Left to itself, transformers would number <mask> before the languages, unlike real folders.
    codes = transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
    added = {
        str(i): {"content": token, "special": True}
        for i, token in enumerate([*codes, "<mask>"], len(_pieces(model)) + 1)
    }
    settings = {"added_tokens_decoder": added, "additional_special_tokens": codes}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return transformers.NllbTokenizer.from_pretrained(folder)
