"""Turns models into a graph that is ready to run, with a buffer for each value."""

from pys2s.devices.backend import Backend
from pys2s.engine.buffers import BufferLayout
from pys2s.graph.graph import Graph
from pys2s.graph.passes import optimize
from pys2s.graph.recurrent import RecurrentModel
from pys2s.graph.sensitivity import error_magnification
from pys2s.model.ensemble import Ensemble


class Plan:
    """What runs, and where it writes. One plan serves batches of any size, on any worker.

    `from_text` and `given_state` are as in `Mode`. With `fuses`, the language model runs too.
    """

    def __init__(
        self,
        models: Ensemble,
        backend: Backend,
        from_text: bool = True,
        given_state: bool = False,
        fuses: bool = False,
    ) -> None:
        self.models = models
        outputs = [
            RecurrentModel(model, from_text, given_state, f"model{i + 1}." if i else "").describe()
            for i, model in enumerate(models.members)
        ]
        if models.lm and fuses:
            outputs.append(RecurrentModel(models.lm, False, False, "lm.").describe())
        self.graph = Graph(outputs)
        self.error_magnification = error_magnification(self.graph) if backend.rounds else 1.0
        optimize(self.graph, backend.selects_rows, backend.largest_table)
        self.schedule = self.graph.schedule()
        self.buffers = BufferLayout(self.schedule)
