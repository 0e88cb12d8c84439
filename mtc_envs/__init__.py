"""Gymnasium environments for machine-type communication. Importing the package registers them."""

from mtc_envs.core.registry import parallel_env, register

__all__ = ["parallel_env", "register"]
__version__ = "0.1.0"

register("mtc/AlarmChannel-v0", "mtc_envs.alarm.channel:AlarmChannel")
register("mtc/AlarmRelay-v0", "mtc_envs.alarm.relay:AlarmRelay", team="mtc_envs.alarm.relay_team:RelayTeam")
register("mtc/UplinkGrant-v0", "mtc_envs.grant.cell:UplinkGrant")
register(
    "mtc/UplinkGrantOnline-v0",
    "mtc_envs.grant.online:UplinkGrantOnline",
    team="mtc_envs.grant.online:UplinkGrantOnline",
)
register("mtc/RandomAccess-v0", "mtc_envs.random_access.cell:RandomAccess")
register("mtc/RobotEnergy-v0", "mtc_envs.robot.energy:RobotEnergy")
register("mtc/RobotTeam-v0", "mtc_envs.robot.team:RobotTeam", team="mtc_envs.robot.team:RobotTeam")
register("mtc/RobotBattery-v0", "mtc_envs.robot.battery:RobotBattery", team="mtc_envs.robot.battery:RobotBattery")
