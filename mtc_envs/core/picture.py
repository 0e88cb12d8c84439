"""The base class of a problem's drawing."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Picture(ABC):
    """Draws one episode of one environment. It only reads `simulator`, keeps no view of it, and can be pickled.

    Args:
        simulator: The batch.
        lane: The environment's index in the batch.

    Attributes:
        size: The frame's width and height in pixels. Video codecs require multiples of 16.
    """

    size: ClassVar[tuple[int, int]] = (896, 512)

    def __init__(self, simulator: Any, lane: int) -> None:
        self.simulator, self.lane = simulator, lane

    @property
    def steps(self) -> int:
        """The number of steps taken in the episode: 0 right after a reset."""
        return int(self.simulator.episode_state.counters["step_count"][self.lane])

    def record(self) -> None:  # noqa: B027
        """Store what later frames need and the state does not keep. Called after the reset and after each step."""

    @abstractmethod
    def draw(self, figure: Figure) -> None:
        """Draw the current state on an empty `figure`."""
