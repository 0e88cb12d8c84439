"""A user's own policies for the dial."""

import ctypes
import os
import sys
from pathlib import Path

import numpy as np


class Constant:
    def __init__(self, setting=0.25):
        self.setting = setting

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.full((len(observation), 1), self.setting), state


class FromFile(Constant):
    def __init__(self, path: Path):
        self.setting = float(path.read_text())


class Noisy(Constant):
    """Draws from NumPy's global generator, and prints."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        print("sampling")
        return np.random.uniform(-1, 1, (len(observation), 1)), state  # noqa: NPY002


class Broken(Constant):
    def __init__(self, how="raise"):
        if how == "crash":
            os._exit(3)
        if how == "exit":
            sys.exit("enough")
        raise RuntimeError("the [bold]policy[/bold] failed")


class Waiting(Constant):
    """Leaves its process's and its parent's ids in the directory `gate`, and waits until a file `open` is there."""

    def __init__(self, gate, sleep_seconds=0):
        super().__init__()
        (Path(gate) / f"{os.getpid()}-{os.getppid()}.arrived").touch()
        while not (Path(gate) / "open").exists():
            ctypes.PyDLL(None).usleep(
                int(sleep_seconds * 1e6) + 50_000
            )  # like a compiled kernel, this lets no other thread run
