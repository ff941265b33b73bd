"""The bundled model: its BLEU, its answers to a newcomer, and its copying of names and numbers."""

import argparse
import random
import re
from pathlib import Path

import sacrebleu

from pys2s import Translator
from pys2s.text.lines import read_lines
from pys2s.text.sentences import without_final_marks

# The names and the sentences around them were written by a language model.
NAMES = """
Amélie Baptiste Chloé Dmitri Eleanor Fatoumata Gaspard Hélène Ibrahim Joaquín Kwame Léonie
Mathilde Nadia Océane Priya Quentin Raphaël Siobhan Thibault Ulrich Valentina Wojciech Xavier
Yasmine Zoé Søren Łukasz Nguyen Oluwaseun Margaux Benoît Clémence Aurélien Mohammed Giulia Hiroshi
Svetlana Jean-Luc Anne-Sophie Lefebvre Kowalski Rodriguez Schneider Maëlle Anouk Tristan Ingrid
Rajesh Mei
"""
NAME_SENTENCES = [
    "Je m'appelle {}.",
    "{} est mon voisin.",
    "Hier, j'ai vu {} au marché.",
    "Où est {} ?",
    "Donne ce livre à {}.",
    "Je pense que {} ne viendra pas.",
    "{} a perdu ses clés.",
    "Bonjour {}, comment vas-tu ?",
]
NUMBER_SENTENCES = [
    "J'ai {} livres.",
    "Cela coûte {} euros.",
    "Il y a {} personnes dans cette ville.",
    "Elle habite au numéro {}.",
    "Nous avons vendu {} billets hier.",
    "Ouvrez la page {}.",
    "Le train {} est en retard.",
    "Il a gagné {} dollars.",
]


CONTRACTIONS = {
    "can't": "cannot",
    "can not": "cannot",
    "won't": "will not",
    "let's": "let us",
    "n't": " not",
    "'m": " am",
    "'re": " are",
    "'s": " is",
    "'ve": " have",
    "'ll": " will",
    "'d": " would",
}


def comparable(english: str) -> list[str]:
    """Returns an answer's words, whatever its case, punctuation and contractions."""
    english = english.lower().replace("’", "'")
    for short, long in CONTRACTIONS.items():
        english = english.replace(short, long)
    return re.findall(r"\w+", english)


def newcomer_score(translator: Translator, trained_on: set[str]) -> str:
    """Reports how many of the model-written inputs get one of their acceptable answers."""
    rows = [row.split("\t") for row in read_lines(Path(__file__).with_name("newcomer_inputs.tsv"))]
    results = translator.translate([row[0] for row in rows])
    right = {
        source: comparable(result.text) in map(comparable, answers)
        for (source, *answers), result in zip(rows, results, strict=True)
    }
    unseen = [
        right[source] for source in right if without_final_marks(source).lower() not in trained_on
    ]
    return (
        f"{sum(right.values())} of {len(right)}; "
        f"of the {len(unseen)} that are not in the training data, {sum(unseen)}"
    )


def copy_rate(translator: Translator, sentences: list[str], words: list[str]) -> str:
    """Puts each word in each sentence, and reports how often the translation keeps it."""
    probes = [(sentence.format(word), word) for sentence in sentences for word in words]
    results = translator.translate([line for line, _ in probes], protect=False)
    kept = sum(
        bool(re.search(rf"(?<!\w){word}(?!\w)", result.text))
        for (_, word), result in zip(probes, results, strict=True)
    )
    return f"{kept / len(probes):.1%} of {len(probes)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of {train,val,test}.{fr,en}.gz")
    parser.add_argument("corpus", type=Path, help="the folder that recipes.bundled_corpus wrote")
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    translator = Translator(arguments.model)
    sources, references = (
        read_lines(arguments.data / f"{arguments.split}.{side}.gz") for side in ("fr", "en")
    )
    metric = sacrebleu.BLEU()
    outputs = {}
    for name, case in (("as written", str), ("lower case", str.lower), ("capitals", str.upper)):
        outputs[name] = [result.text for result in translator.translate(list(map(case, sources)))]
        print(name, metric.corpus_score(outputs[name], [references]), metric.get_signature())
    bare = [result.text for result in translator.translate(map(without_final_marks, sources))]
    bare_references = list(map(without_final_marks, references))
    print("both sides without final marks", metric.corpus_score(bare, [bare_references]))
    # A final mark is an easy match, so taking it from the references lowers BLEU by itself.
    stripped = list(map(without_final_marks, outputs["as written"]))
    print("only the outputs without them", metric.corpus_score(stripped, [bare_references]))

    french, english = (read_lines(arguments.corpus / f"train.{side}") for side in ("fr", "en"))
    trained_on = {without_final_marks(line).lower() for line in french}
    print("a newcomer's inputs:", newcomer_score(translator, trained_on))
    seen = {word for line in french + english for word in re.findall(r"[\w-]+", line)}
    rng = random.Random(0)
    numbers = [
        str(rng.randrange(10 ** (digits - 1), 10**digits)) for digits in (2, 3, 3, 4, 4, 5, 6) * 8
    ]
    for kind, sentences, words in [
        ("names", NAME_SENTENCES, NAMES.split()),
        ("numbers", NUMBER_SENTENCES, numbers),
    ]:
        unseen = [word for word in words if word not in seen]
        print(f"unseen {kind} carried: {copy_rate(translator, sentences, unseen)}")


if __name__ == "__main__":
    main()
