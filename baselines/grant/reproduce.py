"""Ali, Saad and Rajatheva, "A Directed Information Learning Framework for Event-Driven M2M Traffic Prediction"."""

import itertools

import numpy as np
import pandas as pd

from baselines.grant.collection import add_backlog
from baselines.grant.event_sets import collect_events, evaluate_sets
from baselines.grant.example import LENGTH, NAMES, T, X, Y, Z, draw_heat_maps, four_devices, tabulate_information
from baselines.grant.information import directed_information
from baselines.grant.links import Rule, learn_links, prediction_sets
from baselines.grant.policies import DirectedInformation, DISettings
from baselines.plotting import MARKERS, Chart, make_column_figure
from baselines.reproduction import Claim, Reproduction
from baselines.task import Task
from mtc_envs.core.streams import derive_seed

TITLE = "Ali, Saad and Rajatheva: A Directed Information Learning Framework for Event-Driven M2M Traffic Prediction"

_EXAMPLE_EVENTS = 200_000
_NULL_RUNS = 200
_RULES: tuple[Rule, ...] = ("paper", "tested", "counts")


def reproduce() -> Reproduction:
    """Compute Proposition 1, the four-device example, the false link rate, and event prediction in the cell."""
    events = four_devices(_EXAMPLE_EVENTS)
    di, false_links = directed_information(events), _measure_false_links()
    sets, curves = _evaluate_event_prediction()
    tables = {
        "heat-maps": tabulate_information(di),
        "algorithm-1-sets": _tabulate_example_sets(events),
        "false-links": false_links,
        "event-sets": sets,
        "precision-recall": curves,
    }
    claims = [
        *_verify_proposition_1(),
        *_make_example_claims(di),
        *_make_false_link_claims(false_links),
        *_make_event_claims(sets),
    ]
    return Reproduction(TITLE, claims, [draw_heat_maps(di), _draw_precision_recall(sets, curves)], tables)


def _verify_proposition_1() -> list[Claim]:
    """Evaluate eq. 6 on every data set of four events in which two devices have two slots each."""
    outcomes = np.array(list(itertools.product((0, 1), repeat=4))).reshape(-1, 2, 2)
    choices = np.array(list(itertools.combinations_with_replacement(range(len(outcomes)), 4)))
    values = [directed_information(outcomes[choice])[0, 1, 0, 0] for choice in choices]
    note = f"over all {len(values):,} sets of four events"
    return [
        Claim("Proposition 1: least DI (bits)", 0, min(values), note),
        Claim("Proposition 1: greatest DI (bits)", 2, max(values), note),
    ]


def _make_example_claims(di: np.ndarray) -> list[Claim]:
    peak = np.nanmax(di, axis=2)  # by source, target and lag
    claims = [
        Claim("Lag of Z after X", 3, peak[X, Z].argmax(), "the paper reads 4 off its Fig. 1, whose rows are lag + 1"),
        Claim("Lag of T after X", 2, peak[X, T].argmax()),
        Claim("Greatest DI, X → Z (bits)", None, peak[X, Z].max(), "above X → T, as the paper says; exactly 1.2200"),
        Claim("Greatest DI, X → T (bits)", None, peak[X, T].max(), "exactly 0.2161"),
        Claim("Greatest DI, T → Z (bits)", None, peak[T, Z].max(), "a common cause, not a flow; exactly 0.1074"),
    ]
    note = "the paper reports a flow, but its text implies exactly 0"
    for source, target in ((X, Y), (Y, X), (Z, X), (T, X)):
        claims.append(
            Claim(f"Greatest DI, {NAMES[source]} → {NAMES[target]} (bits)", None, peak[source, target].max(), note)
        )
    return claims


def _tabulate_example_sets(events: np.ndarray) -> pd.DataFrame:
    rows = [
        (rule, NAMES[source], NAMES[device], lag, bits)
        for rule in _RULES[:2]
        for source, followers in prediction_sets(events, rule).items()
        for device, lag, bits in followers
    ]
    return pd.DataFrame(rows, columns=["rule", "source", "target", "lag", "di_bits"])


def _measure_false_links() -> pd.DataFrame:
    """Return the fraction of runs with any link between eight independent devices."""
    rng, rows = np.random.default_rng(0), []
    for n_events, density in itertools.product((100, 1000), (0.01, 0.1, 0.5)):
        runs = (rng.random((n_events, 8, LENGTH)) < density for _ in range(_NULL_RUNS))
        linked = [[len(learn_links(events, rule=rule)) > 0 for rule in _RULES[:2]] for events in runs]
        rows.append((n_events, density, _NULL_RUNS, *np.mean(linked, axis=0)))
    return pd.DataFrame(rows, columns=["events", "density", "runs", *_RULES[:2]])


def _make_false_link_claims(table: pd.DataFrame) -> list[Claim]:
    quantity, note = "Fraction of runs with a false link", "independent devices, worst of six settings"
    return [
        Claim(f"{quantity}, DI ≠ 0", None, table["paper"].max(), note),
        Claim(f"{quantity}, tested", None, table["tested"].max(), f"{note}; the limit is 0.05"),
    ]


def _evaluate_event_prediction() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the quality of each rule's sets at the `di` policy's threshold, and at other thresholds."""
    task = Task.create("mtc/UplinkGrant-v0")
    events, n_devices = collect_events(task, 200, 0), task.params.n_devices
    sets, curves = [], []
    for rule in _RULES:
        policy = DirectedInformation(task, DISettings(rule=rule), derive_seed(0, "fitting"))
        links = granted = policy.links
        rank_by = "di_bits" if rule == "paper" else "probability"
        if rule != "paper":
            use_probability = add_backlog(links["probability"].to_numpy(), policy.backlog_probability)
            granted = links[use_probability > policy.settings.min_probability]
        sets.append({"rule": rule, **evaluate_sets(granted, rank_by, events, n_devices)})
        for threshold in links.groupby(["source", "target"])[rank_by].max().quantile(np.linspace(0, 0.98, 50)):
            scores = evaluate_sets(links[links[rank_by] >= threshold], rank_by, events, n_devices)
            curves.append({"rule": rule, "ranked_by": rank_by, "threshold": threshold, **scores})
    return pd.DataFrame(sets), pd.DataFrame(curves)


def _make_event_claims(sets: pd.DataFrame) -> list[Claim]:
    descriptions = {
        "precision": "precision of the set",
        "recall": "recall of the set",
        "order": "pairs in the right order",
    }
    notes = {"order": "a random order gives 0.5"}
    return [
        Claim(f"Events in the cell, rule={row['rule']}: {description}", None, row[name], notes.get(name, ""))
        for row in sets.to_dict("records")
        for name, description in descriptions.items()
    ]


def _draw_precision_recall(sets: pd.DataFrame, curves: pd.DataFrame) -> Chart:
    labels = {
        "paper": "paper: any DI, ranked by DI",
        "tested": "tested DI, ranked by frequency",
        "counts": "frequency alone",
    }
    figure = make_column_figure()
    axes = figure.subplots()
    for marker, linestyle, (rule, label) in zip(MARKERS, ("-", "--", ":"), labels.items(), strict=False):
        (line,) = axes.plot(
            "recall", "precision", data=curves[curves["rule"] == rule], label=label, linestyle=linestyle
        )
        axes.plot(
            "recall",
            "precision",
            marker,
            data=sets[sets["rule"] == rule],
            color=line.get_color(),
            markersize=7,
            fillstyle="none",
            label="_",
        )
    axes.set(
        xlabel="recall (fraction of an event's devices predicted)",
        ylabel="precision (fraction correct)",
        xlim=(0, 1.03),
        ylim=(0, 1),
    )
    axes.legend(loc="lower left")
    caption = "An event's devices, predicted from its first, as the threshold moves. Markers are the defaults."
    return Chart("precision-recall", caption, figure)
