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


def french_sentences(count: int) -> list[str]:
    """Returns everyday French sentences, put together from phrases."""
    rng = random.Random(0)
    sentences = []
    for _ in range(count):
        opening, subject, predicate, ending = map(
            rng.choice, (_OPENINGS, _SUBJECTS, _PREDICATES, _ENDINGS)
        )
        line = f"{opening}{subject} {predicate}{ending}"
        sentences.append(f"{line[0].upper()}{line[1:]}.")
    return sentences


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
