"""Batches the single sentences of callers who ask at the same time."""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple

from pys2s.pipeline.text import TextCall
from pys2s.results import Translation

# How long a worker waits for the callers that it has just answered to ask again.
_LINGER_SECONDS = 0.002


class _Queue(NamedTuple):
    call: TextCall
    lines: list[Any]
    answers: list["Future[Translation]"]


class Server:
    """A caller who finds it idle does its own work. The others queue, by their options, for up to
    `workers` threads, which live only as long as there is a queue."""

    def __init__(self, workers: int) -> None:
        self.pid, self._workers = os.getpid(), workers
        self._changed = threading.Condition(threading.Lock())
        self._queues: dict[Hashable, _Queue] = {}
        self._busy = self._waiting = 0
        self._awaited: list[int] = []

    def translate(self, line: Any, key: Hashable, open_call: Callable[[], TextCall]) -> Translation:
        with self._changed:
            alone = not self._busy
            self._busy += alone
        if not alone:
            return self.submit(line, key, open_call).result()
        try:
            return open_call().submit([line], 0, wait=True)()[0]
        finally:
            with self._changed:
                self._busy -= 1
                self._staff()

    def submit(
        self, line: Any, key: Hashable, open_call: Callable[[], TextCall]
    ) -> "Future[Translation]":
        answer: Future[Translation] = Future()
        with self._changed:
            if key not in self._queues:
                self._queues[key] = _Queue(open_call(), [], [])
            queue = self._queues[key]
            queue.lines.append(line)
            queue.answers.append(answer)
            self._waiting += 1
            if self._awaited and self._waiting >= min(self._awaited):
                self._changed.notify_all()
            self._staff()
        return answer

    def _staff(self) -> None:
        if self._queues and self._busy < self._workers:
            threading.Thread(target=self._serve, name="pys2s-server").start()
            self._busy += 1

    def _serve(self) -> None:
        answered = 1
        while queue := self._next(answered):
            lines, answers = [], []
            for line, answer in zip(queue.lines, queue.answers, strict=True):
                if answer.set_running_or_notify_cancel():
                    lines.append(line)
                    answers.append(answer)
            queue.call.call.shares_work, answered = False, len(lines)
            try:
                results = queue.call.submit(lines, 0, wait=True)()
            except Exception as error:
                for answer in answers:
                    answer.set_exception(error)
                continue
            for answer, result in zip(answers, results, strict=True):
                answer.set_result(result)

    def _next(self, expected: int) -> _Queue | None:
        """The oldest queue."""
        with self._changed:
            self._awaited.append(expected)
            self._changed.wait_for(
                lambda: self._waiting >= expected > 0 or expected == 1, _LINGER_SECONDS
            )
            self._awaited.remove(expected)
            if not self._queues:
                self._busy -= 1
                return None
            key = next(iter(self._queues))
            queue = self._queues.pop(key)
            self._waiting -= len(queue.lines)
            return queue
