"""The split of a recorded trace into an earlier part for learning and a later part for evaluation."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field

from mtc_envs.core.packet_log import MAX_DEVICES, PacketLog, read_log
from mtc_envs.core.parameters import Purpose
from mtc_envs.core.reader_options import LogOptions, TableOptions

type PartName = Literal["all", "earlier", "later"]
TracePart = Annotated[
    Literal["all", "earlier", "later"] | None,
    Field(
        description="The part of the trace to replay: all, the earlier 70% or the later 30%. By default the earlier "
        "part, and the later one in evaluation"
    ),
]


class TraceParameters(TableOptions):
    """Base class of parameters that declare the fields ``trace`` and ``trace_part: TracePart = None``.

    It inherits the reader's options that apply to any table. For a packet log, use `LogParameters`.
    """

    if TYPE_CHECKING:
        trace: Any
        trace_part: TracePart

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """List the reader's options after the environment's own parameters."""
        for name in LogOptions.model_fields:
            if name in cls.__pydantic_fields__:
                cls.__pydantic_fields__[name] = cls.__pydantic_fields__.pop(name)

    @abstractmethod
    def is_single_episode(self) -> bool:
        """Return whether the whole trace fits in one episode, as a trace saved by ``to_trace`` does."""

    @property
    def replayed_part(self) -> PartName:
        """The part that a simulator replays: `trace_part`, or by default one that evaluation does not use."""
        return self.trace_part or ("all" if self.trace is None or self.is_single_episode() else "earlier")

    def for_purpose(self, purpose: Purpose) -> Self:
        """Select the later part for evaluation and the earlier one otherwise, unless `trace_part` overrides both."""
        if self.trace is None or self.trace_part in ("all", "earlier"):
            return self
        return self.model_copy(update={"trace_part": "later" if purpose == "scoring" else "earlier"})


class LogParameters(TraceParameters, LogOptions):
    """Base class of parameters whose ``trace`` is a packet log. It inherits all options of `read_log`."""

    def read_trace_log(self, max_devices: int = MAX_DEVICES) -> PacketLog:
        """Read `trace` with these options."""
        options = {name: getattr(self, name) for name in LogOptions.model_fields}
        return read_log(self.trace, max_devices=max_devices, **options)
