from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from baselines.evaluation import EvaluationResult
from baselines.experiments.report import Comparison
from baselines.experiments.results import add_counts
from baselines.experiments.storage import save_results
from tests.experiments.report.samples import METRICS, make_results


def replace_columns(results, label, **columns):
    """Return the results, with some of one policy's columns replaced."""

    def convert_run(run):
        result = add_counts(EvaluationResult(run.evaluations["train"].episodes.assign(**columns)), METRICS)
        return replace(run, evaluations={"train": result})

    return replace(results, runs=[convert_run(run) if run.policy == label else run for run in results.runs])


def index_rows(table):
    return table.set_index(["policy", "metric"])


def test_the_summary_averages_means_and_pools_ratios_over_all_runs():
    results = make_results({"paper": 0, "ppo": 3})
    summary, ppo = index_rows(Comparison(results).summary), results.episodes().query("policy == 'ppo'")
    assert summary.loc[("ppo", "return"), "mean"] == pytest.approx(ppo["return"].mean())
    assert summary.loc[("ppo", "miss_rate"), "mean"] == pytest.approx(ppo["missed"].sum() / ppo["arrived"].sum())
    assert summary.loc[("ppo", "return"), ["kind", "runs", "episodes", "status"]].tolist() == ["agent", 3, 50, "ok"]


def test_differences_are_paired_by_episode_within_each_case():
    results = make_results(
        {"paper": 0, "rival": lambda values, _: values["k"]}, [{"k": 1}, {"k": 5}], ("train", "test")
    )
    differences = Comparison(results).differences.query("k == 5 and condition == 'test' and metric == 'return'")
    returns = results.episodes().query("k == 5 and condition == 'test'").groupby("policy")["return"]
    expected = stats.ttest_rel(returns.get_group("rival"), returns.get_group("paper")).confidence_interval()
    assert differences[["policy", "reference"]].to_numpy().tolist() == [["rival", "paper"]]
    assert differences[["low", "high"]].to_numpy()[0] == pytest.approx(expected)


def test_what_a_bound_does_not_report_is_nan_even_if_it_has_the_counts():
    results = replace_columns(make_results({"paper": 0, "genie": 9}), "genie", miss_rate=np.nan, latency=np.nan)
    for table in (Comparison(results).summary, Comparison(results).differences):
        assert (
            index_rows(table).loc[[("genie", "miss_rate"), ("genie", "latency")], ["mean", "low"]].isna().all(axis=None)
        )
        assert index_rows(table).loc[("genie", "return"), "low"] > -9


def test_an_undefined_metric_is_left_out_of_its_mean_but_an_undefined_return_is_not():
    values = [np.nan, 1, 2, 6]
    results = replace_columns(make_results({"paper": 0}, episodes=4), "paper", undeclared=values, **{"return": values})
    means = index_rows(Comparison(results).summary)["mean"]["paper"]
    assert means["undeclared"] == 3
    assert np.isnan(means["return"])


def test_failed_runs_show_as_failed_and_never_as_zero():
    summary = index_rows(
        Comparison(make_results({"paper": 0, "rival": 1, "ppo": 50}, fail=[("rival", 0), ("ppo", 1)])).summary
    )
    assert summary.loc["rival", ["mean", "low", "high"]].isna().all(axis=None)
    assert set(summary.loc["rival", "status"]) == {"failed"}
    assert summary.loc[("ppo", "return"), ["runs", "status"]].tolist() == [2, "1 of 3 runs failed"]
    assert summary.loc[("ppo", "return"), "mean"] == pytest.approx(50, abs=3)


def test_a_swept_parameter_does_not_shadow_a_column_of_the_same_name():
    results = make_results({"paper": 0}, [{"latency": 1, "mean": "a"}])
    assert list(Comparison(results).summary)[:4] == ["policy", "params.latency", "params.mean", "condition"]
    assert results.episodes()["latency"].nunique() == 50


@pytest.mark.parametrize(
    ("levels", "claim"),
    [
        ({"paper": 0, "weak": -5, "rival": 3, "ppo": 6}, "RL beats the paper's algorithm and the strongest rival:"),
        ({"paper": 0, "rival": 9, "ppo": 6}, "RL beats the paper's algorithm but loses to the strongest rival:"),
        ({"paper": 5, "rival": 0, "ppo": 2}, "RL loses to the paper's algorithm but beats the strongest rival:"),
        ({"paper": 0, "ppo": 0}, "RL cannot be told apart from the paper's algorithm:"),
        ({"paper": 0, "genie": 99, "ppo": 5}, "RL beats the paper's algorithm:"),
        ({"paper": 0, "mine": 9, "ppo": 5}, "RL beats the paper's algorithm but loses to the strongest rival:"),
        ({"paper": 0, "rival": 9, "mine": 5}, "Your policy beats the paper's algorithm but loses to the strongest"),
        ({"paper": 0, "rival": -4, "genie": 9}, "The best alternative loses to the paper's algorithm:"),
        ({"random": 0, "ppo": 5}, "RL beats the strongest rival:"),
        ({"ppo": 5}, "On return, ppo scores"),
        ({"genie": 5}, "No verdict"),
    ],
)
def test_the_verdict_follows_the_true_order(levels, claim):
    verdict = Comparison(make_results(levels)).verdict
    assert verdict.startswith(claim)
    assert "genie" not in verdict and "weak" not in verdict


def test_the_verdict_knows_when_lower_is_better():
    (verdict,) = Comparison(make_results({"paper": 2, "weak": 0, "rival": 20, "ppo": 6}, verdict="miss_rate")).verdicts
    assert (verdict.reference.outcome, verdict.rival.opponent, verdict.rival.outcome) == ("win", "rival", "loss")
    assert verdict.reference.difference.mean == pytest.approx(1 / 8 - 1 / 4, abs=0.02)
    assert "ahead of paper" in verdict.sentence and "behind rival" in verdict.sentence


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seeds": 1}, "(one training run: intervals cover episodes only, so another run may reverse this)"),
        ({"fail": [("ppo", 0)]}, "(some runs of ppo failed)"),
        ({"fail": [("rival", 0)]}, "(rival failed)"),
        ({"fail": [("paper", 0)]}, "cannot be compared with the paper's algorithm"),
        ({"fail": [("ppo", 0)], "seeds": 1}, "No verdict: no agent has a result (ppo failed)."),
        ({"episodes": 1}, "cannot be compared with"),
        ({"reference": "rival"}, "beats the reference"),
        ({"reference": "ppo"}, "beats the paper's algorithm"),
        ({"reference": "genie"}, "beats the paper's algorithm"),
    ],
)
def test_the_verdict_states_its_caveats(options, words):
    assert words in Comparison(make_results({"paper": 0, "rival": 1, "genie": 20, "ppo": 9}, **options)).verdict


def test_the_verdict_says_that_it_chose_among_agents():
    comparison = Comparison(make_results({"paper": 0, "ppo": 3, "a2c": 9}))
    assert comparison.verdicts[0].challenger == "a2c"
    assert comparison.verdict.endswith("(best of 2 agents).")


def test_the_verdict_of_a_sweep_counts_its_cases():
    levels = {"paper": 0, "rival": -20, "ppo": lambda values, _: values["k"]}
    assert Comparison(make_results(levels, [{"k": k} for k in (-5, 0, 5, 9)])).verdict == (
        "RL beats the paper's algorithm in 2 of 4 cases (1 tied, 1 lost), "
        "and the strongest rival in 4 of 4 cases, on return."
    )


def test_a_loaded_directory_gives_the_same_tables_without_its_environment(tmp_path):
    results = make_results({"paper": 0, "ppo": 3})
    save_results(results, tmp_path)
    for name in ("summary", "differences", "curves"):
        pd.testing.assert_frame_equal(getattr(Comparison.load(tmp_path), name), getattr(Comparison(results), name))


def mark_paper_forms(results, *labels):
    """Return the results, with `labels` as further forms of the paper's algorithm."""
    policies = [replace(policy, use="paper") if policy.label in labels else policy for policy in results.policies]
    return replace(results, policies=policies)


@pytest.mark.parametrize("reference", ["paper", "tuned", "ppo", "genie", None])
def test_the_opponent_is_the_best_form_of_the_papers_algorithm_in_each_case(reference):
    def get_tuned_level(values, condition):
        return 9 if condition == "train" else -9

    levels = {"paper": 0, "tuned": get_tuned_level, "rival": -20, "genie": 50, "optimum": 60, "ppo": 5}
    comparison = Comparison(
        mark_paper_forms(make_results(levels, conditions=("train", "test"), reference=reference), "tuned")
    )
    outcomes = [(v.reference.opponent, v.reference.outcome, v.rival.opponent) for v in comparison.verdicts]
    assert outcomes == [("tuned", "loss", "rival"), ("paper", "win", "rival")]
    assert "the paper's algorithm in 1 of 2 cases (1 lost)" in comparison.verdict


@pytest.mark.parametrize(
    ("levels", "reference", "expected"),
    [
        ({"paper": 0, "tuned": 9, "ppo": 5}, "paper", "RL loses to the paper's algorithm: "),
        ({"paper": 0, "tuned": 9, "rival": 5}, "paper", "The best alternative loses to the paper's algorithm: "),
        ({"paper": 0, "tuned": 9}, "paper", "The best alternative beats the reference: "),
        ({"paper": 0, "tuned": 9, "rival": 1, "ppo": 5}, "rival", "RL beats the reference but loses to the strongest"),
    ],
)
def test_no_verdict_claims_a_win_that_a_form_of_the_papers_algorithm_takes_away(levels, reference, expected):
    assert Comparison(mark_paper_forms(make_results(levels, reference=reference), "tuned")).verdict.startswith(expected)


def test_wins_over_the_reference_are_not_counted_as_wins_over_the_papers_algorithm():
    levels = {"paper": 20, "a2c": 0, "ppo": lambda values, _: values["k"]}
    verdict = Comparison(make_results(levels, [{"k": -5}, {"k": 5}], reference="a2c")).verdict
    assert "the paper's algorithm in 0 of 2 cases" in verdict
    assert "the reference in 1 of 2 cases" in verdict


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("ppo", "the strongest rival in 1 of 2 cases (1 not applicable)"),
        ("paper", "the strongest rival in 2 of 2 cases"),
    ],
)
def test_the_verdict_counts_a_case_that_is_not_applicable_apart(label, expected):
    results = make_results({"paper": 0, "rival": 1, "ppo": 9}, conditions=("train", "large"))
    for index, run in enumerate(results.runs):
        if run.policy == label:
            evaluations = {"train": run.evaluations["train"]}
            results.runs[index] = replace(run, evaluations=evaluations, incompatibilities={"large": "size"})
    assert Comparison(results).verdict == (
        f"RL beats the paper's algorithm in 1 of 2 cases (1 not applicable), and {expected}, on return "
        f"(not applicable in large: {label})."
    )


def test_a_single_run_of_a_custom_policy_is_a_caveat():
    assert "(one training run: " in Comparison(make_results({"paper": 0, "mine": 9})).verdict
    assert "(one training run: " in Comparison(make_results({"paper": 0, "mine": 5, "ppo": 9})).verdict


def test_a_partly_undefined_metric_has_students_interval_over_its_defined_episodes():
    first, second = np.full((2, 50), np.nan)
    first[:4], second[:4] = [1, 2, 6, 3], [2, 5, 7, 3.5]
    results = replace_columns(
        replace_columns(make_results({"paper": 0, "rival": 0}), "paper", latency=first), "rival", latency=second
    )
    summary, differences = (
        index_rows(table) for table in (Comparison(results).summary, Comparison(results).differences)
    )
    expected = stats.ttest_1samp(first[:4], 0).confidence_interval()
    assert summary.loc[("paper", "latency"), ["low", "high"]].tolist() == pytest.approx(expected)
    expected = stats.ttest_rel(second[:4], first[:4]).confidence_interval()
    assert differences.loc[("rival", "latency"), ["low", "high"]].tolist() == pytest.approx(expected)


def test_a_metric_that_is_defined_in_one_episode_has_no_interval_and_decides_nothing():
    results = make_results({"paper": 0, "rival": 0}, episodes=3, verdict="latency")
    comparison = Comparison(replace_columns(results, "rival", latency=[np.nan, 99, np.nan]))
    np.testing.assert_equal(tuple(comparison.cases[0].standings["rival"].interval("latency")), (99, np.nan))
    assert comparison.verdicts[0].reference.outcome == "undecided"


def test_a_ratio_is_pooled_over_the_episodes_whose_counts_are_defined():
    columns = {"missed": [1, np.nan, 3], "arrived": [10, 7, 30], "miss_rate": [0.1, np.nan, 0.1]}
    results = replace_columns(make_results({"paper": 0}, episodes=3), "paper", **columns)
    assert index_rows(Comparison(results).summary).loc[("paper", "miss_rate"), "mean"] == pytest.approx(0.1)
