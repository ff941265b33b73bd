"""Where the CPU engine's time goes, and how often it has to fall back from integers."""

import collections
import threading
from collections.abc import Iterable


class Profile:
    """Totals over all batches and workers. See csrc/cpu/context.h for the names in `rows`."""

    def __init__(self) -> None:
        self.seconds: dict[object, float] = collections.defaultdict(float)
        self.rows: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()

    def add(self, seconds: Iterable[tuple[object, float]], rows: dict[str, int]) -> None:
        with self._lock:
            for label, time in seconds:
                self.seconds[label] += time
            self.rows.update(rows)
