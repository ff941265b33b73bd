"""Runs single ops on any back end."""

import numpy as np
import torch

from pys2s import _native
from pys2s.decoding.search_input import BatchShape, Rules, make_batch
from pys2s.devices.backend import Count, Head
from pys2s.devices.cuda_graphs import LaunchSizes, launch
from pys2s.devices.selection import open_backend


def batch_attention(lengths, beam):
    """How many attention weights the three steps of a rig's batch have."""
    return 3 * beam * sum(lengths)


class Rig:
    def __init__(self, target, compute_type):
        self.backend = open_backend(target.device, compute_type, 1)
        self.compute_type, self._on_cpu, self._words = compute_type, target.device == "cpu", {}

    def fetch(self, buffer):
        return torch.as_tensor(buffer).float().cpu()

    def random(self, *shape, float32=False):
        """A buffer, and its values as they were stored."""
        buffer = self.backend.constant(torch.randn(shape).numpy(), float32)
        return buffer, self.fetch(buffer).clone()

    def embedding(self, *shape):
        """As `random`, for the weight of an output layer."""
        buffer = self.backend.embedding(torch.randn(shape).numpy())
        return buffer, self.fetch(buffer).clone()

    def poisoned(self, *shape, float32=False):
        return self.backend.constant(np.full(shape, np.nan, np.float32), float32)

    def integers(self, values):
        buffer = self.backend.int_buffer(len(values), False)
        torch.as_tensor(buffer).copy_(torch.tensor(values))
        return buffer

    def count(self, rows):
        return Count("rows", self.integers([rows]))

    def run(self, steps, rows, sentences=1, length=0):
        if self._on_cpu:
            _native.Runner(self.backend.isa).run(steps)
        else:
            launch(steps, LaunchSizes(0, sentences, rows, length=length))

    def batch(self, lengths, beam, vocabulary):
        """A loaded batch whose EOS is token 0."""
        batch, self._words = make_batch(
            Rules((0,), beam_size=beam, patience=beam),
            BatchShape(
                len(lengths),
                sum(lengths),
                max(lengths),
                3 * len(lengths),
                batch_attention(lengths, beam),
                3,
            ),
            self.backend.int_buffer,
            first_token=0,
            source_vocabulary=0,
            target_vocabulary=vocabulary,
            distinct_parents=self.backend.selects_rows,
        )
        batch.load(lengths, [3] * len(lengths))
        return batch

    def start(self, batch):
        return self.backend.kernel(Count("sentences", None), _native.start(batch))

    def rows(self, parity):
        count = int(self._words[f"counts{parity}"][0])
        names = ("token", "parent", "sentence", "total")
        return {
            name: torch.as_tensor(self._words[f"{name}{parity}"][:count]).cpu() for name in names
        }

    def random_output(self, batch, rows):
        """The ops that take a step of a batch with a vocabulary of 20, for each parity."""
        weights = self.backend.pack_output(self.embedding(20, 8)[0], torch.zeros(20).numpy(), False)
        head = Head([self.random(rows, 8)[0]] * 2, weights)
        return self.backend.output(batch, [self.count(rows)] * 2, [head])

    def batch_after_one_step(self, lengths, beam):
        """A batch with `beam` live rows for each sentence, and those rows."""
        batch, count = self.batch(lengths, beam, 20), len(lengths)
        stage, _ = self.random_output(batch, count * beam)
        self.run([self.start(batch), *stage], rows=count, sentences=count)
        return batch, self.rows(1)
