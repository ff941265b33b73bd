"""The bundled model's BLEU, and how often it carries over names and numbers that it never saw."""

import argparse
import random
import re
from pathlib import Path

import sacrebleu

from pys2s import Translator
from pys2s.text.lines import read_lines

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


def copy_rate(translator: Translator, sentences: list[str], words: list[str]) -> str:
    """Puts each word in each sentence, and reports how often the translation keeps it."""
    probes = [(sentence.format(word), word) for sentence in sentences for word in words]
    results = translator.translate([line for line, _ in probes])
    kept = sum(
        bool(re.search(rf"(?<!\w){word}(?!\w)", result.text))
        for (_, word), result in zip(probes, results, strict=True)
    )
    return f"{kept / len(probes):.1%} of {len(probes)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of {train,val,test}.{fr,en}.gz")
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    translator = Translator(arguments.model)
    sources, references = (
        read_lines(arguments.data / f"{arguments.split}.{side}.gz") for side in ("fr", "en")
    )
    metric = sacrebleu.BLEU()
    for name, case in (("as written", str), ("lower case", str.lower), ("capitals", str.upper)):
        texts = [result.text for result in translator.translate(list(map(case, sources)))]
        print(name, metric.corpus_score(texts, [references]), metric.get_signature())

    training = (
        line for side in ("fr", "en") for line in read_lines(arguments.data / f"train.{side}.gz")
    )
    seen = {word for line in training for word in re.findall(r"[\w-]+", line)}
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
