"""Turning a simulator's pictures into RGB frames or a window."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np

from mtc_envs.core.parameters import describe_unknown_name
from mtc_envs.core.picture import Picture
from mtc_envs.core.simulator import Simulator

RENDER_MODES = ["rgb_array", "human"]
FRAMES_PER_SECOND = 10
_DPI = 100
_TRIM_INTERVAL = 256  # steps
_MAX_LOG_BYTES = 2**27
_ENTRY_OVERHEAD_BYTES = 128

type _ActionLog = list[tuple[bytes, np.dtype]]  # bytes are several times faster to make and free than arrays


class Renderer:
    """Holds a picture for each of a simulator's environments. An adapter reports every reset and step to it.

    Libraries often set ``render_mode="rgb_array"`` and never ask for a frame. Until the first frame, the renderer
    therefore only logs actions, and then builds the pictures by replaying the running episodes.
    """

    def __init__(self, simulator: Simulator[Any], mode: str) -> None:
        if mode not in RENDER_MODES:
            raise ValueError(describe_unknown_name("render_mode", mode, RENDER_MODES))
        if simulator.picture is None:
            raise ValueError(f"{type(simulator).__name__} has no picture to render")
        self._simulator, self._mode = simulator, mode
        self._pictures: dict[int, Picture] = {}
        self._recorded_counters: dict[int, tuple[Any, ...]] = {}
        self._action_log: _ActionLog | None = None if mode == "human" else []
        self._trim_length = 1
        self._window: Any = None

    def record_reset(self, options: Mapping[str, Any] | None = None) -> None:
        """Record a reset. An episode that has `options` cannot be replayed from its seed."""
        if self._action_log is None or (options and options.keys() != {"reset_mask"}):
            self.update()
        elif self._simulator.n_lanes == 1 and not options:
            self._action_log.clear()

    def run_step[Result](self, step: Callable[..., Result], actions: Any, *arguments: Any) -> Result:
        """Return ``step(actions, *arguments)``. Record it if the simulator advanced, even if its reward then raised."""
        counters = self._simulator.episode_state.counters
        earlier_counters = counters.tobytes()
        try:
            return step(actions, *arguments)
        finally:
            if counters.tobytes() != earlier_counters:
                self.record_step(actions)

    def record_step(self, actions: Any) -> None:
        """Record a step of all environments with `actions`, which may lack the batch dimension in a batch of one."""
        log = self._action_log
        if log is None:
            self.update()
            return
        values = np.asarray(actions)
        log.append((values.tobytes(), values.dtype))
        if len(log) >= self._trim_length:
            del log[: len(log) - self._simulator.episode_state.counters["step_count"].max()]
            max_length = _MAX_LOG_BYTES // (values.nbytes + _ENTRY_OVERHEAD_BYTES)
            self._trim_length = len(log) + min(_TRIM_INTERVAL, max_length)
            if len(log) > max_length:
                self.update()

    def update(self) -> None:
        """Bring the pictures up to date. Each episode gets a new picture, and a window shows environment 0."""
        self._simulator.require_episode()
        counters, log = self._simulator.episode_state.counters, self._action_log
        self._action_log = None
        for env_index, values in enumerate(counters.tolist()):
            if counters["step_count"][env_index] == 0:
                self._pictures[env_index] = self._picture_class(self._simulator, env_index)
                self._pictures[env_index].record()
            elif log is not None:
                self._pictures[env_index] = self._replay_episode(env_index, log)
            elif values != self._recorded_counters[env_index]:
                self._pictures[env_index].record()
            self._recorded_counters[env_index] = values
        if self._mode == "human":
            self._show_frame(self._draw_frame(0))

    def render(self, env_index: int = 0) -> np.ndarray | None:
        """Return an RGB array of shape (height, width, 3), or None if there is a window."""
        if self._action_log is not None:
            self.update()
        return None if self._mode == "human" else self._draw_frame(env_index)

    def close(self) -> None:
        if self._window is not None:
            from matplotlib import pyplot

            pyplot.close(self._window.figure)
            self._window = None

    @property
    def _picture_class(self) -> type[Picture]:
        return resolve_name(str(self._simulator.picture))

    def _replay_episode(self, env_index: int, log: _ActionLog) -> Picture:
        """Return the picture of a running episode, recorded on a separate simulator from the last logged actions."""
        simulator, counters = self._simulator, self._simulator.episode_state.counters[env_index]
        replica = type(simulator)(simulator.params, 1)
        replica.reset()
        replica.episode_state.counters["next_episode"] = counters["next_episode"] - 1
        replica.episode_state.counters["seed"] = counters["seed"]
        replica.reset()
        picture = self._picture_class(replica, 0)
        picture.record()
        for entry in log[len(log) - counters["step_count"] :]:
            actions = np.frombuffer(*entry).reshape(simulator.n_lanes, 1, *(replica.action_space.shape or ()))
            replica.step(actions[env_index])
            picture.record()
        picture.simulator, picture.lane = simulator, env_index
        return picture

    def _draw_frame(self, env_index: int) -> np.ndarray:
        from matplotlib import style
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        width, height = self._picture_class.size
        with style.context(["default", {"font.size": 9}]):
            canvas = FigureCanvasAgg(Figure((width / _DPI, height / _DPI), dpi=_DPI))
            self._pictures[env_index].draw(canvas.figure)
            canvas.draw()
        return np.asarray(canvas.buffer_rgba())[..., :3].copy()

    def _show_frame(self, frame: np.ndarray) -> None:
        from matplotlib import pyplot

        if self._window is None:
            figure = pyplot.figure(figsize=(frame.shape[1] / _DPI, frame.shape[0] / _DPI), dpi=_DPI)
            self._window = figure.figimage(frame)
            if figure.canvas.required_interactive_framework:
                figure.show()
        self._window.set_data(frame)
        self._window.figure.canvas.draw_idle()
        self._window.figure.canvas.start_event_loop(1 / FRAMES_PER_SECOND)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_window": None}
