"""A small supervised ReLU network with a logit for each target, in NumPy, so that a baseline does not load torch."""

from itertools import pairwise
from typing import Any

import numpy as np

from baselines.grant.regression import compute_sigmoid

type Network = list[tuple[np.ndarray, np.ndarray]]  # each layer's weights and biases

_BATCH_SIZE = 512
_LEARNING_RATE = 8e-3
_WEIGHT_DECAY = 0.05


def fit_network(features: Any, targets: np.ndarray, layers: tuple[int, ...], steps: int, seed: int) -> Network:
    """Minimise the log loss by `steps` of AdamW with linear decay. The arrays are as in `fit_logistic`."""
    rng, network = np.random.default_rng(seed), []
    for shape in pairwise([features.shape[1], *layers, targets.shape[1]]):
        weights = rng.uniform(-1, 1, shape) / shape[0] ** 0.5
        network.append((weights.astype(np.float32), np.zeros(shape[1], np.float32)))
    network[-1][1][:] = np.log((targets.sum() + 0.5) / (targets.size - targets.sum() + 0.5))
    moments = [(array, np.zeros_like(array), np.zeros_like(array)) for layer in network for array in layer]
    for step in range(1, steps + 1):
        rows = rng.integers(len(targets), size=_BATCH_SIZE)
        gradients = _compute_gradients(network, features[rows], targets[rows])
        rate = _LEARNING_RATE * (1 - (step - 1) / steps)
        for (array, mean, square), gradient in zip(moments, gradients, strict=True):
            # The offset 1e-12 keeps the moments of an inactive unit from decaying into slow subnormal numbers.
            gradient += 1e-12
            mean += (gradient - mean) * (0.1 / (1 - 0.9**step))
            square += (gradient * gradient - square) * (0.001 / (1 - 0.999**step))
            array -= rate * (mean / (np.sqrt(square) + 1e-8) + _WEIGHT_DECAY * array)
    return network


def compute_activations(network: Network, inputs: Any) -> list[Any]:
    """Return `inputs` and the output of each layer. The last item is the logits, shape (rows, targets)."""
    activations = [inputs]
    for index, (weights, biases) in enumerate(network, 1):
        outputs = activations[-1] @ weights + biases
        activations.append(outputs if index == len(network) else np.maximum(outputs, 0, out=outputs))
    return activations


def _compute_gradients(network: Network, inputs: Any, targets: np.ndarray) -> list[np.ndarray]:
    """Return the gradient of the mean log loss for each layer's weights and biases, in order."""
    *activations, logits = compute_activations(network, inputs)
    errors = (compute_sigmoid(logits) - targets) / targets.size
    gradients: list[np.ndarray] = []
    for index in reversed(range(len(network))):
        gradients[:0] = activations[index].T @ errors, errors.sum(axis=0)
        if index:
            errors = np.dot(errors, network[index][0].T) * (activations[index] > 0)
    return gradients
