"""The failure machine of Apache REEF's elastic group communication, in exact fractions."""

from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction

from shoal.messages.set_options import Thresholds


class FailureState(IntEnum):
    CONTINUE = 0
    RECONFIGURE = 1
    RESCHEDULE = 2
    STOP_AND_RESCHEDULE = 3
    FAIL = 4

    @property
    def word(self) -> str:
        return self.name.lower()


@dataclass
class FailureMachine:
    """Climbs while the lost share is above the next state's threshold, and descends while it is
    below this state's. So a share equal to a threshold moves nothing."""

    thresholds: Thresholds
    total: int = 0
    lost: int = 0
    state: FailureState = FailureState.CONTINUE

    def lose(self, points: int = 1) -> None:
        self._move(0, points)

    def regain(self, points: int = 1) -> None:
        self._move(0, -points)

    def add(self, points: int = 1) -> None:
        self._move(points, 0)

    def remove(self, points: int = 1, *, lost: bool = False) -> None:
        """Members that are no longer wanted, and so are not missed."""
        self._move(-points, -points if lost else 0)

    def _move(self, total: int, lost: int) -> None:
        self.total, self.lost = self.total + total, self.lost + lost
        assert 0 <= self.lost <= self.total
        share = Fraction(self.lost, self.total or 1)
        while self.state < FailureState.FAIL and share > self._threshold(self.state + 1):
            self.state = FailureState(self.state + 1)
        while self.state > FailureState.CONTINUE and share < self._threshold(self.state):
            self.state = FailureState(self.state - 1)

    def _threshold(self, level: int) -> Fraction:
        # From its decimal text: as a binary fraction, 0.6 is less than 6 of 10.
        return Fraction(str(getattr(self.thresholds, FailureState(level).word)))
