"""Turns models into a graph that is ready to run, with a buffer for each value."""

from typing import NamedTuple

from pys2s.devices.backend import Backend
from pys2s.engine.buffers import BufferLayout
from pys2s.graph.graph import Graph
from pys2s.graph.ops import Output
from pys2s.graph.passes import optimize
from pys2s.graph.recurrent import RecurrentModel
from pys2s.graph.sensitivity import error_magnification
from pys2s.graph.transformer import TransformerModel
from pys2s.model.ensemble import AnyModel, Ensemble
from pys2s.model.pretrained import PretrainedModel
from pys2s.text.tokenizer import Tokenizer


def describe(
    models: Ensemble, from_text: bool = True, given_state: bool = False, fuses: bool = False
) -> Graph:
    """Returns one graph for all the models of a search, before any pass.

    `from_text` and `given_state` are as in `Mode`. With `fuses`, the language model runs too.
    """
    outputs = []
    for number, model in enumerate(models.members, 1):
        prefix = f"model{number}." if number > 1 else ""
        outputs.append(_describe_model(model, from_text, given_state, prefix))
    if models.lm and fuses:
        outputs.append(_describe_model(models.lm, False, False, "lm."))
    return Graph(outputs)


def _describe_model(model: AnyModel, from_text: bool, given_state: bool, prefix: str) -> Output:
    if isinstance(model, PretrainedModel):
        return TransformerModel(model, prefix).describe()
    return RecurrentModel(model, from_text, given_state, prefix).describe()


class ModelFacts(NamedTuple):
    """What running a graph needs to know of the models that it describes."""

    parameters: int
    members: int  # The outputs after this many are a language model's.
    source_vocabulary: int = 0
    target_tokenizer: Tokenizer | None = None

    @classmethod
    def of(cls, models: Ensemble) -> "ModelFacts":
        encoder, tokenizer = models.first.config.encoder, models.first.target_tokenizer
        return cls(
            models.parameters, len(models.members), encoder.vocab_size if encoder else 0, tokenizer
        )


class Plan:
    """What runs, and where it writes. One plan serves batches of any size, on any worker.

    The graph is as its models describe it. The passes change it. `magnification` is that of its
    rounding errors, if it is already known.
    """

    def __init__(
        self, facts: ModelFacts, graph: Graph, backend: Backend, magnification: float | None = None
    ) -> None:
        self.facts = facts
        self.graph = graph
        self.vocabulary = graph.outputs[0].width
        self.error_magnification = 1.0
        if backend.rounds:
            self.error_magnification = magnification or error_magnification(graph)
        optimize(graph, backend.selects_rows, backend.largest_table, backend.is_gpu)
        self.schedule = graph.schedule()
        self.buffers = BufferLayout(self.schedule)
