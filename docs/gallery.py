"""``python -m docs.gallery`` draws the README's figure: a frame of each environment under one of its baselines."""

from matplotlib.figure import Figure

from baselines.recording import record_animation
from docs.tables import DOCS

# The policy, the step that is shown, and any options of `mtc watch --set`.
_SCENES: dict[str, tuple[str, int, *tuple[str, ...]]] = {
    "mtc/AlarmChannel-v0": ("finite_memory", 268, "alarm_rate=0.05", "policy.barring=true"),
    "mtc/AlarmRelay-v0": ("counter", 12),
    "mtc/UplinkGrant-v0": ("di", 150),
    "mtc/UplinkGrantOnline-v0": ("counts", 1500),
    "mtc/RandomAccess-v0": ("backlog", 250),
    "mtc/RobotEnergy-v0": ("omd", 300),
    "mtc/RobotTeam-v0": ("omd", 300),
    "mtc/RobotBattery-v0": ("index", 300),
}


def main() -> None:
    figure = Figure((12, 7.8), layout="constrained")
    panels = list(figure.subplots(3, 3, gridspec_kw={"hspace": 0.06}).flat)
    for axes, (env_id, (policy, step, *assignments)) in zip(panels, _SCENES.items(), strict=False):
        axes.imshow(record_animation(env_id, policy, assignments, frames=2, every=step).frames[-1].convert("RGB"))
        axes.set_title(env_id, fontsize=13)
    for axes in panels:
        axes.set_axis_off()
    figure.savefig(DOCS / "environments.png", dpi=130, bbox_inches="tight")


if __name__ == "__main__":
    main()
