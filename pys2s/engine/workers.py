"""The threads that decode batches.

`ThreadPoolExecutor` would not do: it refuses work once the main thread has ended, and it holds up
the program's exit until batches that nobody wants are done.
"""

import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

_Queue = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


def start_daemon(target: Callable[[], object], name: str) -> bool:
    """Starts a thread, and returns whether that was possible.

    That fails if the system has no room for a thread or while Python exits.
    """
    try:
        threading.Thread(target=target, name=name, daemon=True).start()
    except RuntimeError:
        return False
    return True


class Workers:
    """`count` threads, which end when this object is dropped."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._started = 0
        self._lock = threading.Lock()
        self._queue: _Queue = queue.SimpleQueue()
        # Not at exit, because a later exit handler may still translate.
        weakref.finalize(self, self._queue.put, None).atexit = False

    def start(self) -> bool:
        """Starts the threads that are not running yet. Returns whether there is any."""
        calls = self._queue  # A thread that referred to `self` would keep it alive.
        with self._lock:
            while self._started < self._count:
                if not start_daemon(lambda: _work(calls), "pys2s-worker"):
                    break
                self._started += 1
        return self._started > 0

    def submit[Result](self, call: Callable[[], Result]) -> Future[Result]:
        """Queues a call. `start` must have succeeded."""
        future: Future[Result] = Future()
        self._queue.put((call, future))
        return future


def _work(calls: _Queue) -> None:
    """Runs calls until it gets None."""
    while entry := calls.get():
        _run_into_future(*entry)
        del entry  # An idle thread must not keep its last job's engine alive.
    calls.put(None)  # for the other threads


def _run_into_future[Result](call: Callable[[], Result], future: Future[Result]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)
