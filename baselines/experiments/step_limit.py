"""A limit on the steps that a policy takes in this process's simulators while it trains, however it creates them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partialmethod
from typing import Any
from unittest.mock import patch

from mtc_envs.core.simulator import Simulator

TOLERANCE = 0.05  # of the budget: a learner finishes its last rollout, and a vector wrapper adds steps that only reset


class StepBudgetError(RuntimeError):
    """A policy has taken more environment steps than its budget."""


class StepLimit:
    """Counts a step of a batch as one step for each of its environments. A `budget` of None is no limit."""

    def __init__(self, budget: int | None) -> None:
        self._budget, self._step_count, self._is_suspended = budget, 0, False

    @contextmanager
    def enforce_budget(self) -> Iterator[None]:
        """Raise a `StepBudgetError` from each step in the block that exceeds the budget by more than `TOLERANCE`."""

        def count_step(simulator: Any, step: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
            self._add_steps(simulator.n_lanes)
            return step(simulator, *arguments, **options)

        with ExitStack() as stack:
            for name in () if self._budget is None else ("step", "step_single"):
                stack.enter_context(patch.object(Simulator, name, partialmethod(count_step, getattr(Simulator, name))))
            yield

    @contextmanager
    def suspend_counting(self) -> Iterator[None]:
        """Exempt the steps of the block, or of each call if it is used as a decorator."""
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    def _add_steps(self, step_count: int) -> None:
        self._step_count += 0 if self._is_suspended else step_count
        if self._budget is not None and self._step_count > self._budget * (1 + TOLERANCE):
            raise StepBudgetError(
                f"the policy took {self._step_count:,} environment steps, and its budget is {self._budget:,}: lower "
                "steps, or shorten its rollouts"
            )
