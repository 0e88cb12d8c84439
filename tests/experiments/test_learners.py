"""A user's algorithm, network and wrappers in an experiment."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import baselines
from docs.tables import DOCS
from tests.experiments.project import has_exited, wait_until

LEARNER_FILE = DOCS.parent / "examples" / "cleanrl_ppo.py"
CONFIG = """\
env: mtc/RobotTeam-v0
policies:
  mine: {use: cleanrl_ppo.py:PPO, steps: 1024, tune: {trials: 3, learning_rate: {low: 1e-4, high: 1e-1, log: true}}}
"""
SMALL = ["--set=params.horizon=10", "--set=episodes=8", "--set=tensorboard=true"]
TEAM = "env: mtc/RobotTeam-v0\nparams: {horizon: 10}\nepisodes: 4\nseeds: 1\n"
QUICK = "steps: 256, n_envs: 4, n_steps: 16, batch_size: 64, checkpoints: 1"
USER_CODE = """
    import baselines
    import gymnasium as gym
    from cleanrl_ppo import PPO

    class Halve(gym.vector.VectorObservationWrapper):
        def observations(self, observations):
            return observations / 2

    class NoPredict(baselines.Learner):
        learn = state_dict = load_state_dict = None

    class NoState(PPO):
        def predict(self, observation, **options):
            return super().predict(observation)[0]

    class NoCallback(PPO):
        def learn(self, envs, steps): ...

    class NestedState(PPO):
        def state_dict(self):
            return {"actor": self.actor.state_dict()}

    class PartialState(PPO):
        def load_state_dict(self, state): ...
"""


@pytest.fixture
def user(quick):
    pytest.importorskip("tensorboard")
    shutil.copy(LEARNER_FILE, quick.directory)
    quick.write("mine.py", USER_CODE)
    return quick


def read_scalars(directory):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(directory)).Reload()
    return {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}


def test_a_short_learner_gets_seeds_curves_tuning_resumption_a_cluster_and_storage(user):
    pytest.importorskip("distributed")
    assert len(LEARNER_FILE.read_text().splitlines()) < 80
    config = user.write("trial.yaml", CONFIG)

    def list_finished_jobs():
        return {path.parent.name for path in user.out.glob("jobs/[!.]*/.job.json")}

    command = user.start_process("baselines.cli", "run", config, "--workers=1", *SMALL)
    wait_until(lambda: len(list_finished_jobs()) >= 7 or command.poll() is not None, timeout=600)
    children = command.children(recursive=True)
    command.kill()
    wait_until(lambda: all(map(has_exited, [command, *children])))
    finished_jobs = list_finished_jobs()
    user.run(CONFIG, *SMALL)
    assert 0 < len(user.jobs) == 2 * (3 + 5) - len(finished_jobs)
    assert finished_jobs.isdisjoint(job.key for job in user.jobs)

    assert user.episodes().groupby("seed")["return"].mean().nunique() == 5
    assert pd.read_csv(user.out / "tuning.csv")["changes"].nunique() == 3
    curve = json.loads((user.out / "agents/mine/seed-4/agent.json").read_text())["curve"]
    assert [steps for steps, _ in curve] == [0, 256, 512, 768, 1024]

    local_only = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    scheduler_file, node_directory = user.root / "scheduler.json", user.root / "node"
    node_directory.mkdir()
    user.start_process("dask", "scheduler", "--port", 0, "--scheduler-file", scheduler_file, *local_only)
    wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
    address = json.loads(scheduler_file.read_text())["address"]
    options = ["--nthreads", 1, "--no-nanny", "--local-directory", node_directory, *local_only]
    user.start_process("dask", "worker", address, *options, cwd=node_directory)
    user.run(CONFIG, *SMALL, "--scheduler", address, "--out", "cluster")
    for name in ("episodes.csv", "tuning.csv", "agents/mine/seed-4/weights.npz"):
        assert (user.out / name).read_bytes() == Path("cluster", name).read_bytes()
    scalars = read_scalars("cluster/tensorboard/mine/seed-4")
    assert {"train/loss", "rollout/ep_rew_mean"} <= scalars.keys()
    np.testing.assert_allclose([(event.step, event.value) for event in scalars["eval/mean_return"]], curve, rtol=1e-6)

    program = f"""
import baselines, cleanrl_ppo
agent = baselines.load_policy({str(user.out / "agents/mine/seed-4")!r}, classes=[cleanrl_ppo.PPO])
print(baselines.evaluate(agent, "mtc/RobotTeam-v0", {{"horizon": 10}}, episodes=8)["return"].tolist())
"""
    returns = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=user.directory))
    assert returns == pytest.approx(user.episodes().query("seed == 4")["return"].tolist(), rel=1e-12)


def test_a_stored_agent_gets_its_classes_from_the_config_and_can_be_trained_further(user):
    settings = f"use: ppo, wrappers: [mine.py:Halve], {QUICK}"
    user.run(TEAM + f"tensorboard: true\npolicies: {{first: {{{settings}}}}}", "--out=first")
    assert {"train/value_loss", "rollout/ep_rew_mean"} <= read_scalars("first/tensorboard/first/seed-0").keys()
    directory = "../first/agents/first/seed-0"
    assert "classes: [mine.py:Halve]" in user.get_rejection(TEAM + f"policies: {{again: {{use: {directory}}}}}")
    policies = f"again: {{use: {directory}, classes: [mine.py:Halve]}}, more: {{{settings}, init_from: {directory}}}"
    user.run(TEAM + f"policies: {{{policies}}}")
    assert user.episodes("again")["return"].tolist() == user.episodes("first", Path("first"))["return"].tolist()
    directories = Path("first/agents/first"), user.out / "agents/more"
    first, more = (json.loads((path / "seed-0/agent.json").read_text()) for path in directories)
    assert more["curve"][0][1] == first["curve"][-1][1]
    assert more["settings"]["init_from"] == str((user.directory / directory).resolve())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("use: cleanrl_ppo.py:PPO, learning_rat: 0.1", "did you mean 'learning_rate'"),
        ("use: cleanrl_ppo.py:PPO, tune: {gama: [0, 1]}", "did you mean 'gamma'"),
        ("use: cleanrl_ppo.py:PPO, device: cuda", "parameter named device"),
        ("use: mine.py:NoPredict", "lacks the methods predict"),
        ("use: mine.py:NoState", "predict must return (actions, state)"),
        ("use: mine.py:NoCallback", "must take (envs, steps, callback)"),
        ("use: mine.py:NestedState", "got OrderedDict for 'actor'"),
        ("use: sb3_contrib:TQK", "did you mean 'TQC'"),
        ("use: sb3_contrib:QRDQN", "only supports"),
        ("use: sb3_contrib:TQC, algorithm_kwargs: {batchsize: 8}", "did you mean 'batch_size'"),
        ("use: sb3_contrib:TQC, batch_size: many", "batch_size: should be an integer"),
        ("use: sb3_contrib:TQC, policy: MlpLstmPolicy", "MlpLstmPolicy unknown"),
        ("use: ppo, algorithm_kwargs: {seed: 1}", "seed cannot be among"),
        ("use: ppo, policy_kwargs: {netarch: [8]}", "'netarch'"),
        ("use: ppo, policy_kwargs: {features_extractor_class: mine.py:Halv}", "did you mean 'Halve'"),
        ("use: ppo, wrappers: [gymnasium.wrappers:ClipAction]", "must be a subclass of gymnasium.vector.VectorWrapper"),
        ("use: ppo, wrappers: [{mine.py:Halve: {factor: 2}}]", "'factor'"),
        ("use: ppo, init_from: .", "holds no stored agent"),
        (f"use: ppo, device: 'cuda:{torch.cuda.device_count()}'", "is not available here"),
    ],
)
def test_a_mistake_is_rejected_before_training_with_its_name(user, settings, message):
    error = user.get_rejection(TEAM + f"policies: {{mine: {{{settings}}}}}")
    assert "policies.mine" in error
    assert message in error


def test_a_learner_whose_state_is_incomplete_fails_instead_of_being_evaluated_untrained(user):
    user.run(TEAM + "policies: {mine: {use: mine.py:PartialState, steps: 1024, learning_rate: 0.1}}", status=1)
    assert "acts differently after load_state_dict" in (user.out / "failures.txt").read_text()


def test_loading_an_agent_needs_its_class_as_an_argument(user):
    user.run(TEAM + "policies: {mine: {use: cleanrl_ppo.py:PPO, steps: 256}}")
    with pytest.raises(ValueError, match=r"load_policy\(directory, classes=\[PPO\]\)"):
        baselines.load_policy(user.out / "agents/mine/seed-0")
    agent = baselines.load_policy(user.out / "agents/mine/seed-0", runpy.run_path(LEARNER_FILE)["PPO"])
    assert agent.predict(np.zeros(48))[0].shape == (8,)


def test_a_stored_agents_parameters_never_import_a_function(quick, monkeypatch):
    source = """
        import baselines
        import numpy as np
        def generate(rng):
            return np.ones((9, 2))
        class Idle(baselines.Learner):
            def __init__(self, params):
                self.params = params
            def learn(self, envs, steps, callback): ...
            def predict(self, observation, state=None, episode_start=None, deterministic=True):
                return np.zeros((len(observation), self.params.n_devices)), state
            def state_dict(self):
                return {}
            def load_state_dict(self, state): ...
    """
    learner_class = runpy.run_path(str(quick.write("idle.py", source)))["Idle"]
    config = "env: mtc/UplinkGrant-v0\nparams: {n_devices: 2, horizon: 9, traffic: 'idle.py:generate'}\nseeds: 1\n"
    quick.run(config + "episodes: 1\npolicies: {idle: {use: 'idle.py:Idle', checkpoints: 0}}")
    path = quick.out / "agents/idle/seed-0/agent.json"
    description = json.loads(path.read_bytes())
    description["params"]["traffic"] = "idle:generate"
    path.write_text(json.dumps(description), "utf-8")
    monkeypatch.syspath_prepend(quick.directory)
    assert baselines.load_policy(path.parent, learner_class).learner.params.n_devices == 2
    assert "idle" not in sys.modules
    arguments = "--policy", path.parent, "--set", "policy.classes=['project/idle.py:Idle']", "--frames", 1
    assert "pass --set traffic=" in quick.run_command("watch", "mtc/UplinkGrant-v0", *arguments).err
    output = quick.run_command("watch", "mtc/UplinkGrant-v0", *arguments, "--set", "traffic=project/idle.py:generate")
    assert output.status == 0, output
