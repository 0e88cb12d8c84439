"""Alarm and periodic traffic on a CDMA channel.

After Park and Saad, "Learning with Finite Memory for Machine Type Communication", whose equation numbers these modules
use. The agent is the base station in `channel`, one device at a time in `relay`, and every device in `relay_team`.
"""
