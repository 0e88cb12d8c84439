"""One episode as an animated GIF."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from baselines.atomic import write_atomically
from baselines.compatibility import adapt_policy
from baselines.evaluation import get_episode_seeds
from baselines.experiments.agent_specs import StoredAgentSpec
from baselines.experiments.config import apply_assignments, prefix_errors
from baselines.experiments.plan import resolve_policy_spec
from baselines.experiments.specs import EnvSpec
from baselines.experiments.user_files import convert_user_errors, resolve_paths
from baselines.registry import get_suite
from baselines.rollout import make_batch, run_rollout
from baselines.task import Task, list_function_parameters
from mtc_envs.core.registry import is_native
from mtc_envs.core.rendering import FRAMES_PER_SECOND

_LAST_FRAME_MS = 2000


@dataclass
class Recording:
    """The frames of an episode's first `step_count` steps, which are all of them if it `is_complete`."""

    frames: list[Image.Image]
    step_count: int = 0
    is_complete: bool = False

    def save(self, path: Path) -> None:
        durations = [1000 // FRAMES_PER_SECOND] * (len(self.frames) - 1) + [_LAST_FRAME_MS]
        with write_atomically(path) as temporary_path:
            self.frames[0].save(
                temporary_path, "GIF", save_all=True, append_images=self.frames[1:], duration=durations, loop=0
            )


def record_animation(
    env: str,
    use: str | None,
    assignments: Iterable[str] = (),
    seed: int = 0,
    frames: int = 120,
    every: int | None = None,
) -> Recording:
    """Record the first evaluation episode of an experiment with this `seed`. `env` and `use` are as in a config.

    `assignments` such as ``n_robots=4`` set parameters, and those such as ``policy.mirror=entropic`` the policy's.
    Frames are `every` steps apart: by default as few as fit the whole episode in at most `frames` of them.
    """
    directory, params = Path.cwd(), apply_assignments({}, (text.removeprefix("params.") for text in assignments))
    settings = params.pop("policy", {})
    if not isinstance(settings, dict):
        raise ValueError("choose the policy with --policy, and its settings with --set policy.NAME=VALUE")
    env_spec = EnvSpec.from_config(env, directory)
    if is_native(env_spec.env_id):  # an external environment may have a parameter of that name
        with prefix_errors("reward"):
            env_spec = env_spec.with_reward(params.pop("reward", None), directory)
    with env_spec.load_code():
        use = use or get_suite(env_spec.env_id).paper or "random"
        spec = resolve_policy_spec(use, use, env_spec.env_id, directory).with_references(settings, directory)
        if isinstance(spec, StoredAgentSpec) and (agent := spec.load_agent()).env_id == env_spec.env_id:
            for name in list_function_parameters(agent.env_id):  # a stored agent must not choose code to import
                if agent.params.get(name) and name not in params:
                    raise ValueError(f"the agent was trained with a custom {name}: pass --set {name}=file.py:function")
            params = agent.params | params
        env_spec = env_spec.with_parameter_functions([params], directory)
        task = env_spec.create_validated_task(resolve_paths(params, env_spec.get_annotations(), directory))
        with spec.load_code():
            with prefix_errors(use):
                spec = spec.with_settings(resolve_paths(settings, spec.get_annotations(task), directory))
                spec.resolve_settings(task)
            has_user_code = spec.has_user_code or env_spec.has_user_code or not task.is_native
            with convert_user_errors(f"running {use} in {task.env_id}") if has_user_code else nullcontext():
                return _record_frames(
                    lambda: adapt_policy(spec.build_policy(task, seed), task),
                    task.for_purpose("scoring"),
                    seed,
                    frames,
                    every,
                )


def _record_frames(make_policy: Callable[[], Any], task: Task, seed: int, frames: int, every: int | None) -> Recording:
    first_seed = get_episode_seeds(seed, 1)[0]
    if every is None:
        with closing(make_batch(task, 1)) as batch:
            step_count = sum(1 for _ in run_rollout(make_policy(), batch, first_seed)) - 1
        every = math.ceil(step_count / max(frames - 1, 1))
    recording = Recording([])
    with closing(make_batch(task, 1, "rgb_array")) as batch:
        for recording.step_count, _ in enumerate(run_rollout(make_policy(), batch, first_seed)):
            recording.is_complete = not batch.running_mask[0]
            if recording.is_complete or recording.step_count % every == 0:
                recording.frames.append(_quantize_frame(batch.render()))
            if len(recording.frames) == frames:
                break
    return recording


def _quantize_frame(pixels: Any) -> Image.Image:
    if pixels is None:
        raise ValueError("this environment returns no frame in the render mode rgb_array")
    return Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
