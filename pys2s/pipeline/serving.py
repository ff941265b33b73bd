"""Batches the single sentences of callers who ask at the same time."""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple

from pys2s.engine.workers import start_daemon
from pys2s.pipeline.text import TextCall
from pys2s.results import Translation

# How long a worker waits for the callers that it has just answered to ask again.
_LINGER_SECONDS = 0.002


class _Request(NamedTuple):
    line: Any
    answer: "Future[Translation]"


class _Queue(NamedTuple):
    call: TextCall
    requests: list[_Request]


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
            self._add_worker()

    def submit(
        self, line: Any, key: Hashable, open_call: Callable[[], TextCall]
    ) -> "Future[Translation]":
        answer: Future[Translation] = Future()
        with self._changed:
            if key not in self._queues:
                self._queues[key] = _Queue(open_call(), [])
            self._queues[key].requests.append(_Request(line, answer))
            self._waiting += 1
            if self._awaited and self._waiting >= min(self._awaited):
                self._changed.notify_all()
        self._add_worker()
        return answer

    def _add_worker(self) -> None:
        """Starts a thread if one is needed. If none can start, the caller does the work."""
        with self._changed:
            if not self._queues or self._busy >= self._workers:
                return
            started = start_daemon(self._serve, "pys2s-server")
            self._busy += 1
        if not started:
            self._serve()

    def _serve(self) -> None:
        answered = 1
        while queue := self._next(answered):
            requests = [
                each for each in queue.requests if each.answer.set_running_or_notify_cancel()
            ]
            queue.call.call.shares_work = False
            _answer(queue.call, requests)
            answered = len(requests)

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
            self._waiting -= len(queue.requests)
            return queue


def _answer(call: TextCall, requests: list[_Request]) -> None:
    """Translates the requests as one batch. A failure reaches only the request that caused it."""
    try:
        results = call.submit([request.line for request in requests], 0, wait=True)()
        answers = list(zip(requests, results, strict=True))
    except BaseException as error:  # A library written in Rust raises this kind when it panics.
        if len(requests) == 1:
            requests[0].answer.set_exception(error)
            return
    else:
        for request, result in answers:
            request.answer.set_result(result)
        return
    for request in requests:
        _answer(call, [request])
