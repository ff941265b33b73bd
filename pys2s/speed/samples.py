"""Sentences to time a model on, for a user who brings none."""

import random

from pys2s.text.tokenizer import Tokenizer

_OPENINGS = [
    "",
    "",
    "",
    "",
    "Je pense que ",
    "Tout le monde sait que ",
    "On m'a dit que ",
    "Je suis sûr que ",
]
_SUBJECTS = [
    "mon frère",
    "ma sœur",
    "le médecin",
    "notre voisin",
    "Camille",
    "Lucas",
    "ton professeur",
    "cette femme",
    "le vieil homme",
    "votre fille",
    "son père",
    "ma meilleure amie",
]
_PREDICATES = [
    "a perdu ses clés",
    "veut acheter une voiture",
    "ne parle pas anglais",
    "a raté le train",
    "travaille trop",
    "cherche un appartement",
    "a écrit une longue lettre",
    "doit partir",
    "ne mange jamais de viande",
    "a payé 45 euros",
    "va nous aider",
    "joue du piano",
    "a besoin de dormir",
    "apprend à nager",
    "a oublié de fermer la porte",
]
_ENDINGS = [
    "",
    "",
    "",
    "",
    " aujourd'hui",
    " cette semaine",
    " à Paris",
    " encore une fois",
    " malgré la pluie",
    ", mais personne ne sait pourquoi",
]
_ENGLISH = (
    ["", "", "I think that ", "Everyone knows that ", "The newspaper reported on Monday that "],
    ["my brother", "the doctor", "our neighbour", "Camille", "the old man", "the new minister"],
    [
        "has lost the keys to the office",
        "wants to buy a car",
        "missed the last train",
        "is looking for a larger flat",
        "wrote a long letter to the government",
        "paid 45 euros for two tickets",
        "forgot to close the door",
    ],
    ["", " today", " this week", " in Paris", " despite the rain", ", but nobody knows why"],
)
# For each language: openings, subjects, predicates and endings.
PHRASES = {"fr": (_OPENINGS, _SUBJECTS, _PREDICATES, _ENDINGS), "en": _ENGLISH}


def everyday_sentences(language: str, count: int) -> list[str]:
    """Returns sentences in one of the languages of `PHRASES`, put together from its phrases."""
    rng = random.Random(0)
    sentences = []
    for _ in range(count):
        opening, subject, predicate, ending = map(rng.choice, PHRASES[language])
        line = f"{opening}{subject} {predicate}{ending}"
        sentences.append(f"{line[0].upper()}{line[1:]}.")
    return sentences


def french_sentences(count: int) -> list[str]:
    return everyday_sentences("fr", count)


def random_sentences(
    tokenizer: Tokenizer, count: int, shortest: int = 5, longest: int = 25
) -> list[str]:
    """Returns sentences of random tokens, favouring low ids, which are usually the common ones."""
    rng = random.Random(0)
    skipped = tokenizer.special_ids | {tokenizer.unk_id}
    ids = [
        i
        for i, token in enumerate(tokenizer.tokens)
        if i not in skipped and not token.startswith("<0x")
    ]
    drawn = iter(rng.choices(ids, [1 / (rank + 10) for rank in range(len(ids))], k=count * longest))
    return tokenizer.decode(
        [[next(drawn) for _ in range(rng.randint(shortest, longest))] for _ in range(count)]
    )
