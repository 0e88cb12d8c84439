"""A field of devices, generated from a random key.

Generating a field costs less than fetching one from memory, so the environments of a batch store only their keys and
share one `Field`. Devices are sorted by grid cell, in row-major order. Rows are at least `comm_range` high and columns
half as wide, so a device's neighbours lie in three contiguous index ranges, each of `NEIGHBOUR_COLUMNS` cells.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mtc_envs.alarm.parameters import FieldParams
from mtc_envs.core.compilation import kernel, subroutine
from mtc_envs.core.simd import WINDOW
from mtc_envs.core.streams import Bits, draw_bits, draw_poisson, encode_probability, stream, uniform

NEIGHBOUR_COLUMNS = 5
_COUNT_STREAM, _POSITION_STREAM = range(2)
_RESOLUTION = 2**24  # distinct coordinates along a side: the precision of float32

FIELD_MODEL = np.dtype(
    [
        ("field_size", np.float64),
        ("mean_device_count", np.float64),  # 0 if the count is fixed
        ("comm_range", np.float64),
        ("observation_range", np.float64),
        ("detect_threshold", np.int64),  # `p_detect` and `p_false`, for `draw_bernoulli`
        ("false_threshold", np.int64),
        ("is_site_centred", bool),
        ("row_count", np.uint32),
        ("row_stride", np.uint32),  # in cells, including the empty padding around the field
        ("is_generated", bool),
        ("key", np.uint64),  # of the generated field
        ("n_devices", np.int64),
    ],
    align=True,
)
# A node of the breadth-first tree of a wave. `sender` is the index of its parent node.
WAVE_NODE = np.dtype(
    [("device", np.uint32), ("sender", np.uint32), ("hop", np.uint32), ("message", np.uint32)], align=True
)

Site = tuple[np.float32, np.float32]


class Field(NamedTuple):
    """The devices of one field, and its most recent wave."""

    model: np.ndarray  # (1,) of FIELD_MODEL
    x: np.ndarray  # by device, m
    y: np.ndarray
    device_ids: np.ndarray  # by device: its index before sorting, which is independent of its position
    position_bits: np.ndarray  # by that index
    corner_cells: np.ndarray  # by device: the first of the 3 × NEIGHBOUR_COLUMNS cells that can hold its neighbours
    cell_starts: np.ndarray  # by cell: the index of its first device
    signals: np.ndarray  # by device
    node_indices: np.ndarray  # by device: its index in `wave`
    # Bit sets of devices. Word w starts at device 32w and overlaps the next word, so that a window fits in one word.
    frontier: np.ndarray  # the neighbours of the current hop
    earlier: np.ndarray  # the devices of the hops before it
    reached: np.ndarray  # those and the current hop's, without the overlap
    wave: np.ndarray  # of WAVE_NODE, in breadth-first order


def allocate_field(params: FieldParams) -> Field:
    """Return a `Field` with capacity for any field that `params` can generate."""
    capacity = params.device_capacity
    row_count = max(1, int(min(params.field_size / max(params.comm_range, 1e-9), math.sqrt(capacity))))
    row_stride = 2 * row_count + NEIGHBOUR_COLUMNS - 1
    model = np.zeros(1, FIELD_MODEL)
    model["row_count"], model["row_stride"] = row_count, row_stride
    model["mean_device_count"], model["n_devices"] = 0 if params.n_devices else params.mean_device_count, capacity
    model["is_site_centred"] = params.alarm_site == "centre"
    model["detect_threshold"], model["false_threshold"] = map(encode_probability, (params.p_detect, params.p_false))
    for name in ("field_size", "comm_range", "observation_range"):
        model[name] = getattr(params, name)
    word_count = capacity // 32 + WINDOW + 1
    return Field(
        model=model,
        x=np.zeros(capacity + WINDOW, np.float32),
        y=np.zeros(capacity + WINDOW, np.float32),
        device_ids=np.zeros(capacity, np.uint32),
        position_bits=np.zeros(capacity, np.uint64),
        corner_cells=np.zeros(capacity, np.uint32),
        cell_starts=np.zeros((row_count + 2) * row_stride + 1, np.uint32),
        signals=np.zeros(capacity, bool),
        node_indices=np.zeros(capacity + WINDOW, np.uint32),
        frontier=np.zeros(word_count, np.int64),
        earlier=np.zeros(word_count, np.int64),
        reached=np.zeros(word_count, np.int64),
        wave=np.zeros(capacity + WINDOW, WAVE_NODE),
    )


@kernel
def draw_device_count(field: Field, key: Bits) -> int:
    """Return the number of devices in the field that `key` identifies."""
    mean, capacity = field.model[0].mean_device_count, len(field.device_ids)
    return min(max(draw_poisson(stream(key, 0, _COUNT_STREAM), mean), 1), capacity) if mean else capacity


@kernel
def _draw_position(model: Any, bits: Bits) -> tuple[np.float32, np.float32, np.uint32]:
    """Return the coordinates of a uniform point, and its corner cell."""
    x, y = np.int32(bits >> np.uint64(40)), np.int32(bits & np.uint64(_RESOLUTION - 1))
    row_count, unit_length = np.int64(model.row_count), np.float32(model.field_size / _RESOLUTION)
    corner_cell = (y * row_count // _RESOLUTION) * model.row_stride + x * 2 * row_count // _RESOLUTION
    return np.float32(x) * unit_length, np.float32(y) * unit_length, np.uint32(corner_cell)


@subroutine
def generate_devices(field: Field, key: Bits) -> None:
    """Fill `field` with the independent uniform devices that `key` identifies, by a counting sort on their cells."""
    model, cell_starts, corner_cells = field.model[0], field.cell_starts, field.corner_cells
    if model.is_generated and model.key == key:
        return
    device_count, position_stream = draw_device_count(field, key), stream(key, 0, _POSITION_STREAM)
    model.is_generated, model.key, model.n_devices = True, key, device_count
    centre_offset = model.row_stride + NEIGHBOUR_COLUMNS // 2

    for device_id in range(device_count):
        field.position_bits[device_id] = bits = draw_bits(position_stream, device_id)
        corner_cells[device_id] = _draw_position(model, bits)[2]
    for cell in range(len(cell_starts)):
        cell_starts[cell] = 0
    for device_id in range(device_count):
        cell_starts[corner_cells[device_id] + centre_offset] += 1
    total = 0
    for cell in range(len(cell_starts)):
        total += cell_starts[cell]
        cell_starts[cell] = total
    for device_id in range(device_count):
        cell = corner_cells[device_id] + centre_offset
        cell_starts[cell] -= 1
        field.device_ids[cell_starts[cell]] = device_id
    for device in range(device_count):
        bits = field.position_bits[field.device_ids[device]]
        field.x[device], field.y[device], corner_cells[device] = _draw_position(model, bits)


@kernel
def draw_site(field: Field, bits: Bits, is_centred: bool) -> Site:
    """Return the coordinates of an incident: the field's centre, or a uniform point."""
    x, y = (0.5, 0.5) if is_centred else (uniform(draw_bits(bits, 0)), uniform(draw_bits(bits, 1)))
    return np.float32(x * field.model[0].field_size), np.float32(y * field.model[0].field_size)


@kernel
def _compute_squared_distance(field: Field, device: int, site: Site) -> np.float32:
    dx, dy = field.x[device] - site[0], field.y[device] - site[1]
    return np.float32(dx * dx + dy * dy)


@kernel
def is_in_range(field: Field, device: int, site: Site) -> bool:
    """Return whether `device` is within `observation_range` of `site`."""
    return bool(_compute_squared_distance(field, device, site) < field.model[0].observation_range ** 2)


@subroutine
def find_nearest_device(field: Field, site: Site) -> int:
    """Return the index of the device that is nearest to `site`."""
    nearest_device, min_distance = 0, np.float32(np.inf)
    for device in range(field.model[0].n_devices):
        distance = _compute_squared_distance(field, device, site)
        if distance < min_distance:
            nearest_device, min_distance = device, distance
    return nearest_device
