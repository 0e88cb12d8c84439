"""The parameters of the physical model, which all the alarm environments share."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mtc_envs.core.parameters import Parameters

MAX_DEVICES = 5_000_000
MAX_LINKS = 2_000_000_000
MAX_MEMORY = 16

Belief = Literal["any", "likelihood"]
Probability = Annotated[float, Field(ge=0, le=1)]
Blocks = tuple[Annotated[int, Field(ge=1, le=16)], Annotated[int, Field(ge=1, le=16)]]


class FieldParams(Parameters):
    """The field, its devices' signals and the channel that they share. The defaults are the paper's."""

    field_size: float = Field(50.0, ge=1e-3, le=1e6, description="Side of the square field, m (R)")
    density: float = Field(0.8, ge=1e-9, le=1e6, description="Devices per m² (λ); their number is Poisson, at least 1")
    n_devices: int | None = Field(None, ge=1, le=MAX_DEVICES, description="A fixed number of devices instead")
    comm_range: float = Field(2.0, ge=0, le=1e7, description="Radio range between devices, m (r_c)")
    observation_range: float = Field(10.0, ge=0, le=1e7, description="Distance at which an alarm is sensed, m (r_d)")
    p_detect: float = Field(0.8, ge=0, le=1, description="Probability of a signal of 1 within range of an alarm (p11)")
    p_false: float = Field(0.001, ge=0, le=1, description="Probability of a signal of 1 otherwise (p10)")
    alarm_site: Literal["centre", "uniform"] = Field("centre", description="Location of real alarms in the field")
    code_length: int = Field(4, ge=2, le=12, description="Bits in a spreading code (l), for C = 2^l − 1 codes")
    period: int = Field(20, ge=1, le=1_000_000, description="Slots between a device's periodic reports (T)")
    blocks: Blocks = Field((2, 1), description="Hops that test for ones, then hops that test for zeros, repeating")

    @property
    def n_codes(self) -> int:
        """The number of spreading codes, C."""
        return int(2**self.code_length - 1)

    @property
    def mean_device_count(self) -> float:
        """The expected number of devices in a field."""
        return self.n_devices or self.density * self.field_size**2

    @property
    def device_capacity(self) -> int:
        """The length of per-device arrays. A field exceeds it with a probability below 10^-20."""
        return self.n_devices or math.ceil(self.mean_device_count + 10 * math.sqrt(self.mean_device_count) + 40)

    @model_validator(mode="after")
    def _validate_field_size(self) -> Self:
        if self.mean_device_count > MAX_DEVICES:
            raise ValueError(
                f"density × field_size² gives {self.mean_device_count:,.0f} devices; the limit is {MAX_DEVICES:,}"
            )
        link_count = self.mean_device_count**2 * min(1.0, math.pi * (self.comm_range / self.field_size) ** 2)
        if link_count > MAX_LINKS:
            raise ValueError(
                f"comm_range, field_size and n_devices or density give about {link_count:,.0f} links between "
                f"neighbours; the limit is {MAX_LINKS:,}"
            )
        return self
