"""Turns models into a graph that is ready to run, with a buffer for each value."""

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


class Plan:
    """What runs, and where it writes. One plan serves batches of any size, on any worker.

    The graph is one that `describe` made of the models. The passes change it.
    """

    def __init__(self, models: Ensemble, graph: Graph, backend: Backend) -> None:
        self.models = models
        self.graph = graph
        self.error_magnification = error_magnification(graph) if backend.rounds else 1.0
        optimize(graph, backend.selects_rows, backend.largest_table, backend.is_gpu)
        self.schedule = graph.schedule()
        self.buffers = BufferLayout(self.schedule)
