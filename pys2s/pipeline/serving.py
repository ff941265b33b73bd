"""Dynamic batching: translates the single lines of concurrent callers together."""

import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple

from pys2s.engine.workers import start_daemon
from pys2s.options import DecodingOptions
from pys2s.pipeline.text import TextCall
from pys2s.results import Translation

# How long a worker waits for the callers that it has just answered to ask again.
_LINGER_SECONDS = 0.002

OpenCall = Callable[[DecodingOptions], TextCall]


class _QueuedLine(NamedTuple):
    line: Any
    answer: "Future[Translation]"


class _Queue(NamedTuple):
    """The waiting lines that share one set of options."""

    call: TextCall
    requests: list[_QueuedLine]


class Server:
    """Batches the lines that several threads or tasks submit at the same time.

    A caller who finds it idle does its own work. The others queue, by their options, for up to
    `workers` threads, which live only as long as there is a queue.
    """

    def __init__(self, workers: int) -> None:
        self.pid = os.getpid()
        self._workers = workers
        self._changed = threading.Condition(threading.Lock())
        self._queues: dict[Hashable, _Queue] = {}
        self._busy = 0  # threads at work, callers included
        self._waiting = 0  # lines in all the queues
        self._wanted_sizes: list[int] = []  # how many lines each lingering worker waits for

    def translate(self, line: Any, options: DecodingOptions, open_call: OpenCall) -> Translation:
        """Translates a line: on this thread if the server is idle, or else through a queue."""
        with self._changed:
            alone = not self._busy
            if alone:
                self._busy += 1
        if not alone:
            return self.submit(line, options, open_call).result()
        try:
            return open_call(options).submit([line], 0, wait=True)()[0]
        finally:
            with self._changed:
                self._busy -= 1
            self._add_worker()

    def submit(
        self, line: Any, options: DecodingOptions, open_call: OpenCall
    ) -> "Future[Translation]":
        """Queues a line with the others that have these options, and returns its future."""
        # These go by a line's number, which is 0 for every caller.
        alone = options.sampling or options.target_prefix is not None or options.required_phrases
        key = object() if alone else repr(options.identity())
        answer: Future[Translation] = Future()
        with self._changed:
            if key not in self._queues:
                self._queues[key] = _Queue(open_call(options).for_busy_workers(), [])
            self._queues[key].requests.append(_QueuedLine(line, answer))
            self._waiting += 1
            if self._wanted_sizes and self._waiting >= min(self._wanted_sizes):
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
        """Translates one queue after another, until none is left."""
        answered = 1
        while queue := self._take_queue(answered):
            requests = [
                request
                for request in queue.requests
                if request.answer.set_running_or_notify_cancel()
            ]
            _answer(queue.call, requests)
            answered = len(requests)

    def _take_queue(self, expected: int) -> _Queue | None:
        """Waits briefly for `expected` lines, then removes and returns the oldest queue.

        If there is none, returns None and counts this worker as gone.
        """
        with self._changed:
            self._wanted_sizes.append(expected)
            self._changed.wait_for(
                lambda: self._waiting >= expected > 0 or expected == 1, _LINGER_SECONDS
            )
            self._wanted_sizes.remove(expected)
            if not self._queues:
                self._busy -= 1
                return None
            key = next(iter(self._queues))
            queue = self._queues.pop(key)
            self._waiting -= len(queue.requests)
            return queue


def _answer(call: TextCall, requests: list[_QueuedLine]) -> None:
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
