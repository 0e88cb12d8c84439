"""L2-penalised logistic regression for many targets that share their features. scikit-learn fits one at a time."""

from typing import Any

import numpy as np

from mtc_envs.core.compilation import compiled, kernel
from mtc_envs.core.float_vectors import (
    LANES,
    allocate_rows,
    fill_vector,
    load_row,
    store_row,
    take_maximum,
    take_minimum,
)

_TOLERANCE = 1e-3  # L-BFGS ends when a step gains less than this in log-likelihood, for each target
_MAX_STEPS = 300

_MAX_CONDITION = 200  # C times a row's mean squared norm; dual ascent needs up to a few passes for each unit of it
_MAX_DUALITY_GAP = 1e-4  # in log-likelihood, for each target and row
_RELAXATION = 1.4  # over-relaxation of the steps, which converge for any value below 2
_MAX_PASSES = 1000
_ROWS_PER_CHUNK = 16  # a pass visits chunks of shuffled rows in random order, which avoids most cache misses


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the probability for each of `logits`. This form does not overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def fit_logistic(features: Any, targets: np.ndarray, inverse_penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, shape (features, targets), and intercepts that minimise the log loss plus |weights|² / 2C.

    `features` is an array or a SciPy CSR array, and `targets` a boolean array of shape (rows, targets).
    """
    fit_block = _fit_by_lbfgs
    is_sparse = not isinstance(features, np.ndarray)
    if is_sparse and inverse_penalty * np.square(features.data).sum() <= _MAX_CONDITION * len(targets):
        order = np.random.default_rng(0).permutation(len(targets))
        features, targets, fit_block = features[order], targets[order], _fit_by_dual_ascent
    blocks = np.array_split(targets, -(-targets.shape[1] // LANES), axis=1)
    fitted = np.hstack([fit_block(features, block, inverse_penalty) for block in blocks])
    return fitted[:-1], fitted[-1]


def _fit_by_lbfgs(features: Any, targets: np.ndarray, inverse_penalty: float) -> np.ndarray:
    """Run L-BFGS on features that are centred and scaled to equal curvature, which does not move the optimum."""
    from scipy.optimize import minimize

    n_rows, n_targets = targets.shape
    rate = (targets.sum(axis=0) + 0.5) / (n_rows + 1)
    mean = features.mean(axis=0, dtype=float)
    sum_of_squares = np.maximum((features * features).sum(axis=0, dtype=float) - n_rows * mean**2, 0)
    curvature = np.append(sum_of_squares, n_rows)[:, None] * rate * (1 - rate) / 2 + 1 / inverse_penalty
    scale, labels = curvature**-0.5, targets.astype(np.float32)

    def get_coefficients(point: np.ndarray) -> np.ndarray:
        fitted = point.reshape(scale.shape) * scale
        fitted[-1] += np.log(rate / (1 - rate)) - mean @ fitted[:-1]
        return fitted

    def compute_loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = get_coefficients(point)
        weights, logits = fitted[:-1], features @ fitted[:-1].astype(np.float32) + fitted[-1].astype(np.float32)
        losses = np.log1p(np.exp(-np.abs(logits))) + np.maximum(logits, 0) - labels * logits
        errors = compute_sigmoid(logits) - labels
        total = errors.sum(axis=0, dtype=float)
        gradient = np.vstack([features.T @ errors - np.outer(mean, total) + weights / inverse_penalty, total])
        return losses.sum(dtype=float) + np.square(weights).sum() / (2 * inverse_penalty), (gradient * scale).ravel()

    start = np.zeros(scale.size)
    options = {"maxiter": _MAX_STEPS, "ftol": _TOLERANCE * n_targets / max(compute_loss_and_gradient(start)[0], 1)}
    return get_coefficients(minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x)


def _fit_by_dual_ascent(features: Any, targets: np.ndarray, inverse_penalty: float) -> np.ndarray:
    """Run Shalev-Shwartz and Zhang's stochastic dual coordinate ascent, with one target in each lane of a vector.

    A row's dual variable is a probability, and the weights are C times the features weighted by label minus dual. The
    intercept is a weight whose penalty is recentred after each pass, so that in the limit it has none.
    """
    (n_rows, n_targets), rng = targets.shape, np.random.default_rng(0)
    duals = np.take(targets, np.arange(LANES), axis=1, mode="wrap").astype(np.float32, order="C")
    rate = (np.ones(n_rows, np.float32) @ duals + 0.5) / (n_rows + 1)
    fitted, totals = allocate_rows(features.shape[1] + 1), allocate_rows(2)
    fitted[-1] = np.log(rate / (1 - rate))
    for _ in range(_MAX_PASSES):
        starts = rng.permutation(np.arange(0, n_rows, _ROWS_PER_CHUNK))
        _run_pass(features.indptr, features.indices, features.data, starts, inverse_penalty, duals, fitted, totals)
        if totals[0].mean() < _MAX_DUALITY_GAP * n_rows:
            break
        fitted[-1] += totals[1]
    return fitted[:, :n_targets]


@compiled
def _run_pass(
    bounds: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    inverse_penalty: float,
    duals: np.ndarray,
    fitted: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Update each row's dual once. `totals` gets the estimated duality gap, and accumulates the intercept's steps."""
    one, half, gap = fill_vector(1), fill_vector(0.5), fill_vector(0)
    intercept = load_row(fitted, len(fitted) - 1)
    for start in starts:
        for row in range(start, min(start + _ROWS_PER_CHUNK, len(duals))):
            logit, squared_norm = intercept, np.float32(1)
            for entry in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
                logit = logit + fill_vector(values[entry]) * load_row(fitted, np.int64(columns[entry]))
                squared_norm += values[entry] * values[entry]
            probability, dual = _compute_sigmoid(logit), load_row(duals, row)
            # The largest curvature between the two probabilities bounds the Newton step.
            steepest = take_minimum(
                take_maximum(half, take_minimum(probability, dual)), take_maximum(probability, dual)
            )
            curvature, error = steepest * (one - steepest), dual - probability
            gap = gap + error * error / (curvature + fill_vector(1e-6))
            step = error / (one + fill_vector(inverse_penalty * squared_norm / _RELAXATION) * curvature)
            store_row(duals, row, dual - step)
            step = step * fill_vector(inverse_penalty)
            intercept = intercept + step
            for entry in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
                column = np.int64(columns[entry])
                store_row(fitted, column, load_row(fitted, column) + fill_vector(values[entry]) * step)
    store_row(totals, 0, half * gap)
    store_row(totals, 1, load_row(totals, 1) + intercept - load_row(fitted, len(fitted) - 1))
    store_row(fitted, len(fitted) - 1, intercept)


@kernel
def _compute_sigmoid(logit: Any) -> Any:
    """Return 1 / (1 + exp(-logit)) to within 1e-5, with exp(x) as the 64th power of the Taylor series at x / 64."""
    one = power = fill_vector(1)
    x = take_minimum(take_maximum(logit, fill_vector(-30)), fill_vector(30)) * fill_vector(-1 / 64)
    for order in range(4, 0, -1):
        power = one + power * (x * fill_vector(1 / order))
    for _ in range(6):
        power = power * power
    return one / (one + power)
