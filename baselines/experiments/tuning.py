"""The search for a policy's best settings, the same for baselines and agents."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from baselines.evaluation import MAX_EPISODES
from baselines.experiments.config import Values
from baselines.experiments.results import TuningEdge
from baselines.experiments.signatures import Annotations
from baselines.experiments.tuning_edges import AxisBuilder, SearchAxis
from baselines.experiments.user_files import resolve_paths
from baselines.randomization import ValueSpace, is_integer_type
from mtc_envs.core.parameters import Checked, describe_unknown_name
from mtc_envs.core.streams import derive_seed

# Trials are proposed this many at a time however many workers there are, so that the workers cannot change the result.
TRIALS_PER_ROUND = 4
RANDOM_TRIALS = 8


class Budget(Checked):
    trials: int = Field(20, ge=1, le=1000, description="Settings tried, the untuned ones included")
    episodes: int = Field(200, ge=1, le=MAX_EPISODES, description="Episodes on which each trial is evaluated")


@dataclass(frozen=True)
class SearchSpace(ValueSpace):
    """A policy's `tune` key."""

    budget: Budget
    axes: Sequence[SearchAxis] = ()

    @classmethod
    def from_config(cls, tune: Any, annotations: Annotations, config_directory: Path) -> Self:
        if not isinstance(tune, dict):
            raise ValueError(f"expected a mapping such as {{trials: 20, SETTING: {{low: 0.1, high: 1}}}}, got {tune!r}")
        budget, entries = {}, {}
        for name, value in tune.items():
            if isinstance(value, list):
                entries[name] = [resolve_paths({name: item}, annotations, config_directory)[name] for item in value]
            elif name in Budget.model_fields and not isinstance(value, dict):
                budget[name] = value
            elif name in annotations or isinstance(value, dict):
                entries[name] = value
            else:
                raise ValueError(describe_unknown_name("key", name, [*Budget.model_fields, *annotations]))
        if not entries:
            raise ValueError("expected at least one setting, with a range or a list of choices")
        space = ValueSpace.parse(entries, annotations)
        return cls(space.choices, space.ranges, space.integer_names, Budget.parse(budget))

    def with_axes(self, untuned: Values, annotations: Annotations, validate: Callable[[Values], object]) -> Self:
        """Return a copy that can `find_edges`. `validate` raises ``ValueError`` for changes that the policy rejects."""

        def is_valid(changes: Values) -> bool:
            try:
                validate(changes)
            except ValueError:
                return False
            return True

        axes = [
            AxisBuilder(name, untuned.get(name), name in self.integer_names, is_valid).build_for_range(**dict(bounds))
            for name, bounds in self.ranges.items()
        ]
        for name, choices in self.choices.items():
            numbers = [number for choice in choices for number in (choice if isinstance(choice, list) else [choice])]
            is_integer = is_integer_type(annotations.get(name), numbers)
            axes += AxisBuilder(name, untuned.get(name), is_integer, is_valid).build_for_choices(choices)
        return replace(self, axes=axes)

    def find_edges(self, settings: Values) -> list[TuningEdge]:
        """Return the `settings` that are at an edge of this search, unless it is the setting's own limit."""
        return [edge for axis in self.axes if (edge := axis.find_edge(settings))]


class Study:
    """Optuna's TPE over a `SearchSpace`, maximising. Alternate its two methods until no trial is proposed."""

    def __init__(self, search: SearchSpace, untuned: Mapping[str, Any], seed: int) -> None:
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=derive_seed(seed, "tuning", "sampler") % 2**32
        )
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._search, self._untuned, self._trial_count = search, untuned, 0
        self._pending: list[Any] = []
        # Optuna sees a choice's index, since a choice can be a list or a file.
        space: dict[str, Any] = {
            name: CategoricalDistribution(range(len(choices))) for name, choices in search.choices.items()
        }
        for name, bounds in search.ranges.items():
            space[name] = (
                IntDistribution(int(bounds.low), int(bounds.high), bounds.log)
                if name in search.integer_names
                else FloatDistribution(bounds.low, bounds.high, bounds.log)
            )
        self._space = dict(sorted(space.items()))

    def propose_trials(self) -> list[Values]:
        """Return the next round of changes to the untuned settings. The first trial changes nothing."""
        numbers = range(self._trial_count, min(self._trial_count + TRIALS_PER_ROUND, self._search.budget.trials))
        self._trial_count += len(numbers)
        self._pending = [self._study.ask(self._space) if number else None for number in numbers]
        return [self._get_changes(trial.params) if trial else {} for trial in self._pending]

    def report_values(self, values: Sequence[float]) -> None:
        """Report the objective values of the last round, with NaN for a failed trial."""
        from optuna.trial import TrialState

        for trial, value in zip(self._pending, values, strict=True):
            if trial is None:
                self._report_untuned_value(value)
            elif math.isnan(value):
                self._study.tell(trial, state=TrialState.PRUNED)  # unlike a failed trial, this steers TPE away
            else:
                self._study.tell(trial, value)

    def _get_changes(self, point: Mapping[str, Any]) -> Values:
        choices = self._search.choices
        return {name: choices[name][value] if name in choices else value for name, value in point.items()}

    def _report_untuned_value(self, value: float) -> None:
        from optuna.trial import create_trial

        with suppress(KeyError, TypeError, ValueError):  # outside the search space it still competes, unseen by TPE
            point = {name: self._untuned[name] for name in self._space}
            point |= {name: choices.index(point[name]) for name, choices in self._search.choices.items()}
            self._study.add_trial(create_trial(params=point, distributions=self._space, value=value))
