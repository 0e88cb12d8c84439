"""Directed information by an independent library."""

from pyinform import conditional_entropy, mutual_info


def compute_pyinform_di(x, y):
    """Eq. 3 for two slots: I(X_1; Y_1) + H(Y_2 | Y_1) - H(Y_2 | Y_1, X_1, X_2)."""
    everything = 4 * y[:, 0] + 2 * x[:, 0] + x[:, 1]
    return (
        mutual_info(x[:, 0], y[:, 0]) + conditional_entropy(y[:, 0], y[:, 1]) - conditional_entropy(everything, y[:, 1])
    )
