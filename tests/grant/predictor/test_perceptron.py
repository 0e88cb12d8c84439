import numpy as np
import pytest
from scipy import sparse, special

from baselines.grant.perceptron import compute_activations, fit_network


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_the_network_fits_the_frequencies_of_a_noisy_exclusive_or(convert):
    inputs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    frequencies = np.array([[0.1, 0.5], [0.8, 0.3], [0.8, 0.7], [0.1, 0.9]])
    # These frequencies minimise the log loss, and no logistic regression can represent the first column.
    targets = np.concatenate([frequencies > (index + 0.5) / 10 for index in range(10)])
    network = fit_network(convert(np.tile(inputs, (10, 1))), targets, (16, 8), 600, seed=0)
    np.testing.assert_allclose(special.expit(compute_activations(network, inputs)[-1]), frequencies, atol=0.02)
