import codecs
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from baselines.experiments.config import (
    QUICK_COMPARISON,
    Config,
    apply_assignments,
    list_shipped_configs,
    parse_yaml,
    read_config,
)
from baselines.experiments.plan import make_plan, read_plan

GAME = "env: Guessing-v0\n"
PLAIN = GAME + "episodes: 30\npolicies:\n  café: {use: ppo, steps: 1000000, learning_rate: 0.0003}\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("1000000", "1e6").replace("0.0003", "3e-4").encode(),
        PLAIN.replace("1000000", "1_000_000").replace("30", "3e1").encode(),
        PLAIN.replace("1000000", "1.0E+6").replace("30", "030").encode(),
        PLAIN.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        f"---\n\n# a comment\n{PLAIN}params:\nsweep:\nreference:\n\n".encode(),
    ],
)
def test_a_config_means_the_same_however_it_is_spelt_or_saved(quick, content):
    plan = read_plan(quick.write("trial.yaml", content))
    (settings,) = plan.resolved_settings["café"]
    assert plan.config.episodes == 30
    assert (settings["steps"], settings["learning_rate"]) == (1_000_000, 0.0003)


@pytest.mark.parametrize("policies", ["[random, follow]", "{random: , follow: }", "\n  - random\n  - follow"])
def test_policies_without_settings_need_only_their_names(quick, policies):
    assert read_config(quick.write("c.yaml", f"{GAME}policies: {policies}")).policies == {"random": {}, "follow": {}}


def test_labels_that_look_like_numbers_dates_or_booleans_stay_as_typed(quick):
    labels = ["7", "007", "3e-4", "1.10", "2024-01-05", "no", "true", "null", "="]
    policies = "".join(f"\n  {label}: {{use: random}}" for label in labels)
    path = quick.write("c.yaml", f"{GAME}reference: 3e-4\npolicies:{policies}")
    plan = read_plan(path)
    assert [policy.label for policy in plan.policies] == labels
    assert (plan.reference, read_plan(path, ["reference=7"]).reference) == ("3e-4", "7")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (GAME + "episdes: 5\npolicies: [random]", ["episdes", "did you mean 'episodes'"]),
        (GAME + "seeds: 1\nseeds: 2\npolicies: [random]", ["line 3", '"seeds" is repeated']),
        (GAME + "policies:\n  ppo: {}\n  ppo: {}", ["line 4", '"ppo" is repeated']),
        (GAME + "policies: [random, random]", ["'random' is repeated"]),
        (GAME + "episodes: many\npolicies: [random]", ["episodes", "integer", "'many'"]),
        (GAME + "episodes: true\npolicies: [random]", ["episodes", "true or false"]),
        (GAME + "episodes: 2.5\npolicies: [random]", ["episodes", "2.5"]),
        (GAME + "seed: -1\npolicies: [random]", ["seed", "-1"]),
        (GAME, ["policies", "required"]),
        (GAME + "policies: {}", ["policies", "from 1 to"]),
        (GAME + "policies:\n  - ppo: {}", ["policies", "no dashes"]),
        (GAME + "policies: {ppo: 5}", ["policies.ppo", "got 5"]),
        (GAME + "policies: [folow]", ["policies.folow", "did you mean 'follow'"]),
        (GAME + "policies: {a: {use: 5}}", ["policies.a", "use"]),
        (GAME + "policies: {ppo: {learning_rte: 1}}", ["policies.ppo", "did you mean 'learning_rate'"]),
        (GAME + "policies: {a: {uses: ppo}}", ["policies.a", "did you mean 'use'"]),
        (GAME + "policies: {follow: {tuen: {trust: [0]}}}", ["policies.follow", "did you mean 'tune'"]),
        ("env: dial.py\npolicies: [random]", ["file.py:Id"]),
        ("env: dial.py:Dial\npolicies: [random]", ["did you mean 'Dial-v0'", "gym.register"]),
        ("env: CartPole-v1\nparams: {sutton_barto_reward: x}\npolicies: [random]", ["reward: should be true or"]),
        (GAME + "policies: {ppo: {steps: .nan}}", ["policies.ppo", "steps"]),
        (GAME + "policies: {follow: {trust: 2}}", ["policies.follow", "trust", "2"]),
        (GAME + "policies: {follow: {script: gone.txt}}", ["script", "no file", "gone.txt"]),
        (GAME + "policies: [sac]", ["sac cannot act", "ppo or a2c or dqn"]),
        (GAME + "reference: randm\npolicies: [random]", ["reference", "did you mean 'random'"]),
        (GAME + "params: {nois: 0}\npolicies: [random]", ["params", "did you mean 'noise'"]),
        (GAME + "test_params: {noise: 2}\npolicies: [random]", ["test_params", "noise"]),
        (GAME + "sweep: {noise: [0, 2]}\npolicies: [random]", ["sweep", "noise", "2"]),
        (GAME + "sweep: {noise: 0.1}\npolicies: [random]", ["sweep.noise", "list"]),
        (GAME + "sweep: {noise: []}\npolicies: [random]", ["noise", "at least one"]),
        (GAME + "sweep: {noise: [0, 0.0]}\npolicies: [random]", ["noise", "repeated"]),
        (GAME + "policies: {follow: {tune: 5}}", ["tune", "expected a mapping"]),
        (GAME + "policies: {follow: {tune: {trials: 5}}}", ["tune", "at least one setting"]),
        (GAME + "policies: {follow: {tune: {trails: 5, trust: [0]}}}", ["tune", "did you mean 'trials'"]),
        (GAME + "policies: {follow: {tune: {trust: 1}}}", ["trust", "list of choices"]),
        (GAME + "policies: {follow: {tune: {trst: [0, 1]}}}", ["tune", "did you mean 'trust'"]),
        (GAME + "policies: {follow: {tune: {trust: {low: 0, high: 2}}}}", ["tune", "trust", "2"]),
        (GAME + "policies: {follow: {tune: {trust: {low: 1, high: 0}}}}", ["trust", "below high"]),
        (GAME + "policies: {follow: {tune: {trust: {low: 0, high: 1, log: true}}}}", ["trust", "above 0"]),
        (GAME + "policies: {follow: {tune: {window: {low: 1.5, high: 4}}}}", ["window", "1.5"]),
        (GAME + "policies:\n\trandom: {}", ["line 3", "tabs"]),
        (GAME + "seeds:\xa01\npolicies: [random]", ["line 2", "no-break space"]),
        (GAME + "policies: {random: {}", ["line 2"]),
        (GAME + "params: &p {}\ntest_params: *p", ["line 3", "aliases"]),
        (GAME + "params: {<<: {noise: 0}, noise: 1}", ["line 2", "merges"]),
        (GAME + "params: !!python/object:os.getcwd {}", ["line 2", "tags"]),
        (GAME + "params: {[a]: 1}\npolicies: [random]", ["params"]),
        ("%YAML 1.1\n---\n" + GAME, ["YAML 1.2"]),
        ("env: Guesing-v0\npolicies: [random]", ["did you mean 'Guessing-v0'"]),
        ("env: no_such_module:Dial-v0\npolicies: [random]", ["no_such_module"]),
        ("env: CartPole-v1\nparams: {render_mod: x}\npolicies: [random]", ["did you mean 'render_mode'"]),
        ("", ["env and policies"]),
        ("# café\n".encode("latin-1"), ["UTF-8"]),
    ],
)
def test_an_invalid_config_is_rejected_in_one_line_that_names_the_cause(quick, config, words):
    message = quick.get_rejection(config)
    assert all(word in message for word in ["trial.yaml", *words]), message


@pytest.mark.parametrize(
    ("rest", "limit"),
    [
        ("episodes: 1e12\npolicies: [random]", "10000000"),
        ("seeds: 1e9\npolicies: [ppo]", "1000"),
        ("episodes: 1e7\nseeds: 1000\npolicies: [ppo]", "50,000,000"),
        (f"sweep: {json.dumps({f'p{i}': [0, 1] for i in range(64)})}\npolicies: [random]", "1,000"),
        (f"seeds: 1000\nepisodes: 1\nsweep: {{horizon: {list(range(1, 200))}}}\npolicies: [ppo]", "100,000"),
        ("params: " + "[" * 5000, "20 deep"),
        ("#" * 300_000, "200 kB"),
    ],
    ids=["episodes", "seeds", "rows", "cases", "jobs", "depth", "bytes"],
)
def test_an_excessive_size_is_rejected_with_its_limit(quick, rest, limit):
    assert limit in quick.get_rejection(GAME + rest)


def test_set_changes_nested_keys_and_finds_labels_with_dots():
    document = {"params": None, "policies": {"lr 0.1": {"use": "ppo"}, "lr 0": {}}}
    changes = ["params.noise=3e-1", "policies.lr 0.1.steps=1_000", "sweep.horizon=[5, 10]", "policies.random="]
    assert apply_assignments(document, changes) == {
        "params": {"noise": 0.3},
        "sweep": {"horizon": [5, 10]},
        "policies": {"lr 0.1": {"use": "ppo", "steps": 1000}, "lr 0": {}, "random": None},
    }


def test_set_adds_to_a_plain_list_of_policies(quick):
    config = read_config(quick.write("c.yaml", GAME + "policies: [random, follow]"), ["policies.follow.trust=1"])
    assert config.policies == {"random": {}, "follow": {"trust": 1}}


@pytest.mark.parametrize(
    ("change", "words"), [("seeds", "KEY=VALUE"), ("episode=1", "'episodes'"), ("env.a=1", "not a mapping")]
)
def test_an_invalid_set_is_rejected(quick, change, words):
    assert words in quick.get_rejection(GAME + "policies: [random]", "--set", change)


def test_an_unknown_config_gets_the_nearest_name(quick):
    quick.write("trial.yaml", "")
    assert "did you mean 'project/trial.yaml'" in quick.run_command("run", "project/trail.yaml").err


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab1: -\n\t[]{},&*!?|>#'\"%=<.~_\0é", max_size=24))
def test_any_text_is_parsed_or_raises_value_error_and_is_accepted_in_quotes(text):
    with suppress(ValueError):
        parse_yaml(text)
    assert parse_yaml(json.dumps(text)) == text


_WORDS = st.sampled_from(["use", "tune", "trials", "low", "high", "steps", "ppo", "random", "", ".", "a:b", ":", "\0"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | _WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORDS | st.integers(0, 1), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from([*Config.model_fields, "ppo", "tune"]), _VALUES)
def test_any_value_under_any_key_is_planned_or_raises_value_error(tmp_path_factory, key, value):
    nested = {"ppo": {"policies": {"ppo": value}}, "tune": {"policies": {"ppo": {"tune": {"steps": value}}}}}
    document = {"env": "Guessing-v0", "policies": ["random"]} | nested.get(key, {key: value})
    with suppress(ValueError):
        make_plan(Config.parse(document), "trial", tmp_path_factory.getbasetemp())


_NOISE = st.floats(0, 1)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    params=st.fixed_dictionaries({}, optional={"noise": _NOISE}),
    horizons=st.lists(st.integers(1, 10_000), min_size=1, max_size=3, unique=True),
    test_params=st.fixed_dictionaries({}, optional={"noise": _NOISE}),
    seeds=st.integers(1, 5),
    labels=st.lists(
        st.text("aZ0 .:-#é", min_size=1, max_size=8).filter(str.strip), min_size=2, max_size=2, unique=True
    ),
    learning_rate=st.floats(1e-6, 10),
    trials=st.integers(1, 1000),
)
def test_every_valid_config_is_accepted(
    tmp_path_factory, params, horizons, test_params, seeds, labels, learning_rate, trials
):
    agent = {"use": "ppo", "learning_rate": learning_rate, "tune": {"trials": trials, "gamma": {"low": 0, "high": 1}}}
    policies = dict(zip(labels, [{"use": "random"}, agent], strict=True))
    document = {"env": "Guessing-v0", "params": params, "sweep": {"horizon": horizons}, "test_params": test_params}
    path = tmp_path_factory.getbasetemp() / "valid.yaml"
    YAML().dump(document | {"seeds": seeds, "policies": policies}, path)
    plan, condition_count = read_plan(path), 1 + bool(test_params)
    assert [scenario.params["train"] for scenario in plan.scenarios] == [params | {"horizon": h} for h in horizons]
    assert [policy.label for policy in plan.policies] == labels
    assert plan.resolved_settings[labels[1]][0]["learning_rate"] == learning_rate
    assert plan.job_count == len(horizons) * (condition_count + 2 * trials + seeds * (1 + condition_count))


@pytest.mark.parametrize("name", sorted({*list_shipped_configs(), *QUICK_COMPARISON}))
def test_a_shipped_config_is_valid_and_says_what_it_answers(name):
    path = list_shipped_configs()[name]
    assert read_plan(path).job_count > 0
    assert path.read_text("utf-8").startswith("# ")
