"""Where a run stands, and the learning rate there."""

import dataclasses
import math
from typing import Any

_WARM_UP = 0.03
_VALIDATIONS = 20
# After `patience` runs out, the rate falls to zero over this much more of the run so far.
_COOL_DOWN = 0.15


@dataclasses.dataclass
class Progress:
    """A run's position and history: all that resuming needs besides tensors.

    `share` is the fraction of the planned run that is done. Training stops when it reaches `end`,
    which early stopping lowers.
    """

    step: int = 0
    epoch: int = 0
    batch: int = 0
    share: float = 0.0
    end: float = 1.0
    cooling_from: float = 0.0
    seconds: float = 0.0  # since the run began, reading its data included
    setup_seconds: float = 0.0
    validations: int = 0
    rests_until: float = 0.0  # no validation but the last comes before these seconds
    stale: int = 0  # validations since the measure or the loss last improved
    best: tuple[float, float] = (-math.inf, -math.inf)  # the measure, and minus the loss
    lowest_loss: float = math.inf
    best_name: str | None = None
    # Since the last validation.
    loss: float = 0.0
    tokens: int = 0
    logged_at: float = 0.0
    log: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @property
    def done(self) -> bool:
        return self.share >= self.end

    @property
    def validation_is_due(self) -> bool:
        is_time = self.share * _VALIDATIONS >= self.validations + 1
        return self.done or (is_time and self.seconds >= self.rests_until)

    def advance(self, batches: int, epochs: float, limit_seconds: float) -> float:
        """Moves past one batch, and returns its learning rate as a fraction of the peak."""
        before = self.share
        self.step += 1
        self.batch += 1
        allowed = max(limit_seconds - self.setup_seconds, limit_seconds / 2)
        by_time = (self.seconds - self.setup_seconds) / allowed
        by_epochs = (self.epoch + self.batch / batches) / epochs
        self.share = min(max(by_epochs, by_time), self.end)
        if self.batch == batches:
            self.epoch, self.batch = self.epoch + 1, 0
        middle = (before + self.share) / 2
        if self.cooling_from:
            left = (self.end - middle) / (self.end - self.cooling_from)
            return _usual_rate(self.cooling_from) * left
        return _usual_rate(middle)

    def record_validation(self, measure: float, loss: float, patience: int) -> bool:
        """Records a validation, and returns whether its model is the best so far.

        After `patience` validations without a gain, the cool-down begins.
        """
        is_best = (measure, -loss) > self.best
        self.stale = 0 if is_best or loss < self.lowest_loss else self.stale + 1
        self.best = max(self.best, (measure, -loss))
        self.lowest_loss = min(self.lowest_loss, loss)
        self.validations = int(self.share * _VALIDATIONS)
        if self.stale >= patience > 0 and not self.cooling_from and not self.done:
            self.cooling_from = self.share
            self.end = min(1, self.share * (1 + _COOL_DOWN))
        return is_best


def _usual_rate(share: float) -> float:
    """Returns the learning rate as a fraction of the peak: linear warm-up, then linear decay."""
    return min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))
