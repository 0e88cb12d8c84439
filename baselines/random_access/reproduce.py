"""The validation of the model against published results for the overload scenario of 3GPP TR 37.868."""

import pandas as pd

from baselines.evaluation import evaluate
from baselines.registry import make_policy
from baselines.reproduction import Claim, Reproduction

_ENV_ID = "mtc/RandomAccess-v0"
_SCENARIO = {"traffic_model": 2, "n_devices": 30_000}
_PAPER = "Tello-Oquendo et al. (2018), read second-hand"
_SIMULATOR = "their simulator QL_Pacb, two episodes"
# By metric: the label, the factor to its unit, and the source of the published value.
_QUANTITIES = {
    "success_rate": ("Success (%)", 100, _PAPER),
    "mean_attempts": ("Attempts", 1, _SIMULATOR),
    "report_delay_ms": ("Delay (ms)", 1, _SIMULATOR),
}
# By barring factor, in the order of `_QUANTITIES`, at a backoff window of 20 ms.
_PUBLISHED_VALUES = {1.0: (31, 3.43, 67.3), 0.5: (97.4, 2.47, 4092)}


def reproduce_results(episodes: int = 100) -> Reproduction:
    """Return the published values beside the means of `episodes` episodes."""
    claims, tables = [], []
    for barring_factor, published_values in _PUBLISHED_VALUES.items():
        policy = make_policy("static", _ENV_ID, _SCENARIO, barring_factor=barring_factor, backoff_ms=20)
        table = evaluate(policy, _ENV_ID, _SCENARIO, episodes)
        condition = "no barring" if barring_factor == 1 else f"barring factor {barring_factor}"
        for (metric, (label, factor, source)), published in zip(_QUANTITIES.items(), published_values, strict=True):
            claims.append(Claim(f"{label}, {condition}", published, factor * table[metric].mean(), source))
        tables.append(table.assign(barring_factor=barring_factor))
    title = "Random access by 30,000 devices in traffic model 2 of 3GPP TR 37.868"
    return Reproduction(title, claims, charts=[], tables={"episodes": pd.concat(tables)})
