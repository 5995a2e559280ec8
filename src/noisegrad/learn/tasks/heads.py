"""From what the circuit measures to a score per class or target, and the loss that trains it.

Measured values are shaped (runs, rows, outputs) and targets (runs, rows, scores). Class targets are ±1,
in one column for two classes. Products of stacked matrices keep each run's arithmetic its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

#: Probabilities sum to one and some may be zero, so their covariance is singular. A sliver of a count on each
#: outcome makes it regular, and the ridge keeps it so at any number of shots. Larger values would bias it.
_PSEUDO_COUNT = 1e-4
_RIDGE = 1e-14
#: Keeps a logarithm finite where noise has erased the signal.
_LEAST_VARIANCE = 1e-30


class Affine(NamedTuple):
    """A linear layer for each run: a matrix (runs, m, k) and an offset (runs, 1, k)."""

    matrix: np.ndarray
    offset: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return values @ self.matrix + self.offset

    def back(self, cotangent: np.ndarray) -> np.ndarray:
        """The cotangent of the values that went in."""
        return cotangent @ self.matrix.mT

    def worst_error(self, errors: np.ndarray) -> np.ndarray:
        """How far each output moves if every value moves the worst way within its error."""
        return errors @ abs(self.matrix)


def layer_gradient(values: np.ndarray, cotangent: np.ndarray) -> Affine:
    """The gradient for a layer's matrix and offset, from what went in and the cotangent of what came out."""
    return Affine(values.mT @ cotangent, cotangent.sum(axis=1, keepdims=True))


def with_both_classes(scores: np.ndarray) -> np.ndarray:
    """A column for each class. A single column is the lead of the second of two classes over the first."""
    if scores.shape[-1] == 1:
        return np.concatenate([np.zeros_like(scores), scores], axis=-1)
    return scores


def memberships(targets: np.ndarray) -> np.ndarray:
    """One column for each class, with 1 in the rows that belong to it."""
    if targets.shape[-1] == 1:
        targets = np.concatenate([-targets, targets], axis=-1)
    return (targets > 0).astype(float)


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """The log-softmax of the scores, with a column for each class."""
    scores = with_both_classes(scores)
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def chosen_class(scores: np.ndarray) -> np.ndarray:
    """The number of the class with the highest score, for each row."""
    return (scores[..., 0] > 0).astype(int) if scores.shape[-1] == 1 else scores.argmax(axis=-1)


def loss_and_gradient(loss: str, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean "square" or "cross-entropy" loss of each run, and its gradient for the scores."""
    runs, rows, columns = scores.shape
    if loss == "square":
        errors = scores - targets
        return (errors**2).reshape(runs, -1).mean(axis=1), errors * (2 / (rows * columns))
    logs = log_probabilities(scores)
    truth = memberships(targets)
    cross_entropy = -(logs * truth).reshape(runs, -1).sum(axis=1) / rows
    return cross_entropy, (np.exp(logs) - truth)[..., -columns:] / rows


def midpoint_threshold(scores: np.ndarray, targets: np.ndarray) -> Affine:
    """The layer that moves each score's threshold halfway between its means inside and outside its class."""

    def mean_where(mask: np.ndarray) -> np.ndarray:
        count = np.maximum(mask.sum(axis=1, keepdims=True), 1)
        return (scores * mask).sum(axis=1, keepdims=True) / count

    inside = mean_where(targets > 0)
    outside = mean_where(targets < 0)
    signs = np.where(inside >= outside, 1.0, -1.0)
    return Affine(signs * np.eye(scores.shape[-1]), -signs * (inside + outside) / 2)


def least_squares(probabilities: np.ndarray, targets: np.ndarray, shots: int) -> Affine:
    """The weight of each outcome that minimises the square error of predictions made from `shots` shots."""
    mean_probabilities = probabilities.mean(axis=1, keepdims=True)
    mean_targets = targets.mean(axis=1, keepdims=True)
    deviations = probabilities - mean_probabilities
    covariance_with_targets = deviations.mT @ (targets - mean_targets) / targets.shape[1]
    matrix = np.linalg.solve(_noisy_covariance(deviations, probabilities, shots), covariance_with_targets)
    return Affine(matrix, mean_targets - mean_probabilities @ matrix)


def discriminant(probabilities: np.ndarray, targets: np.ndarray, shots: int) -> Affine:
    """Fisher's linear discriminant, with the noise of `shots` shots in its covariance."""
    members = memberships(targets)
    centre = probabilities.mean(axis=1, keepdims=True)
    class_means = _class_means(probabilities - centre, members)
    within_classes = probabilities - centre - members @ class_means
    matrix = np.linalg.solve(_noisy_covariance(within_classes, probabilities, shots), class_means.mT)
    offset = -centre @ matrix - (class_means * matrix.mT).sum(axis=-1)[:, None] / 2
    if targets.shape[-1] == 1:
        return Affine(np.diff(matrix), np.diff(offset))
    return Affine(matrix, offset)


def signal_loss(probabilities: np.ndarray, targets: np.ndarray, shots: int) -> tuple[np.ndarray, np.ndarray]:
    """log(unexplained / explained variance) under `least_squares`, and its gradient for the probabilities.

    For two classes this is minus the log of Fisher's criterion. The logarithm keeps the gradient of order
    one however faint the signal is. The outcome weights are optimal, so no gradient flows through them.
    """
    runs, rows, _ = targets.shape
    layer = least_squares(probabilities, targets, shots)
    centred_targets = targets - targets.mean(axis=1, keepdims=True)
    scores = probabilities @ layer.matrix
    centred_scores = scores - scores.mean(axis=1, keepdims=True)
    explained = (centred_scores * centred_targets).reshape(runs, -1).sum(axis=1) / rows
    unexplained = (centred_targets**2).reshape(runs, -1).sum(axis=1) / rows - explained
    explained = np.maximum(explained, 0) + _LEAST_VARIANCE
    unexplained = np.maximum(unexplained, 0) + _LEAST_VARIANCE

    # One shot's variance is Σ p·w² − (Σ p·w)², for outcomes with probabilities p and weights w.
    shot_variance_gradient = (layer.matrix**2).sum(axis=-1)[:, None] - 2 * layer.back(scores)
    misfit_gradient = 2 * layer.back(centred_scores - centred_targets)
    unexplained_gradient = (misfit_gradient + shot_variance_gradient / shots) / rows
    loss_derivative = 1 / explained + 1 / unexplained
    return np.log(unexplained / explained), unexplained_gradient * loss_derivative[:, None, None]


def class_gaps(
    measured: np.ndarray, members: np.ndarray, covariance: np.ndarray, matrix: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of classes, the gap between their means of the score that tells them apart.

    The second array is that score's variance, if `covariance` is that of the measured values. Both are shaped
    (runs, classes, classes).
    """
    matrix = with_both_classes(matrix)
    mean_scores = _class_means(measured @ matrix, members)

    def contrast(table: np.ndarray) -> np.ndarray:
        diagonal = np.diagonal(table, axis1=1, axis2=2)
        return diagonal[:, :, None] + diagonal[:, None] - table - table.mT

    return contrast(mean_scores), contrast(matrix.mT @ covariance @ matrix)


def class_gap_errors(errors: np.ndarray, members: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """How far each of the `class_gaps` moves if every measured value moves the worst way within its error."""
    matrix = with_both_classes(matrix)
    sensitivities = abs(matrix[..., :, None] - matrix[..., None, :])  # (runs, values, classes, classes)
    by_first_class = np.einsum("rav,rvab->rab", _class_means(errors, members), sensitivities)
    return by_first_class + by_first_class.mT


def _class_means(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The mean of the values in each class, shaped (runs, classes, columns). It is 0 for an empty class."""
    return members.mT @ values / np.maximum(members.sum(axis=1), 1)[..., None]


def _noisy_covariance(deviations: np.ndarray, probabilities: np.ndarray, shots: int) -> np.ndarray:
    """The covariance of the rows' `deviations` plus that of multinomial shot noise."""
    _, rows, outcomes = probabilities.shape
    identity = np.eye(outcomes)
    # Extrapolated probabilities may leave the simplex, where this would be no covariance.
    proper = np.maximum(probabilities, 0)
    proper /= np.maximum(proper.sum(axis=-1, keepdims=True), 1)
    one_shot = (proper.mean(axis=1, keepdims=True) + _PSEUDO_COUNT) * identity - proper.mT @ proper / rows
    return deviations.mT @ deviations / rows + (one_shot / shots + _RIDGE * identity)
