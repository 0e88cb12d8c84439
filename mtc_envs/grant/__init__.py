"""Fast uplink grants: the cell, the layout of its observations, and the packet logs that it replays."""

from mtc_envs.core.packet_log import PacketLog, read_log
from mtc_envs.grant.cell import UplinkGrant
from mtc_envs.grant.observation import NEVER, ObservationParts, observation_parts, slots_since_heard
from mtc_envs.grant.parameters import DeviceClass, GrantParams, OnlineParams
from mtc_envs.grant.traffic import Event, Layout, generate_layout

__all__ = [
    "NEVER",
    "DeviceClass",
    "Event",
    "GrantParams",
    "Layout",
    "ObservationParts",
    "OnlineParams",
    "PacketLog",
    "UplinkGrant",
    "generate_layout",
    "observation_parts",
    "read_log",
    "slots_since_heard",
]
