"""A pattern search for the steps of the original's schedule that a few-step solver takes."""

from collections.abc import Callable

import numpy as np


def search_step_indices(
    original_step_count: int,
    step_count: int,
    allows_initial_skip: bool,
    max_trials: int,
    compute_error: Callable[[list[int]], float],
    last_fraction: float | None = None,
) -> list[int]:
    """Return `step_count` ascending indices, after at most `max_trials` calls of `compute_error`.

    A point of the search is a parabola: its first index, its last index and its curvature.
    `last_fraction` fixes the last index, since the squared error does not show the grain that it controls.
    """
    errors: dict[tuple[int, ...], float] = {}
    positions = np.arange(step_count)
    fractions = np.linspace(0, 1, step_count)

    def compute_indices(point: np.ndarray) -> tuple[int, ...]:
        first, last, curvature = point
        curve = first + (last - first) * fractions + 4 * curvature * fractions * (1 - fractions)
        # The indices are distinct and in range if the count of steps skipped before each never decreases.
        skipped_counts = (curve.round().astype(int) - positions).clip(0, original_step_count - step_count)
        skipped_counts = np.maximum.accumulate(skipped_counts)
        if not allows_initial_skip:
            skipped_counts[0] = 0
        return tuple((skipped_counts + positions).tolist())

    def get_error(point: np.ndarray) -> float:
        indices = compute_indices(point)
        if indices not in errors and len(errors) < max_trials:
            errors[indices] = compute_error(list(indices))
        return errors.get(indices, np.inf)

    # An initial skip is one more interval, and needs no denoiser call.
    interval = original_step_count / (step_count + 1 if allows_initial_skip else step_count)
    best_point = np.array([interval if allows_initial_skip else 0, original_step_count - interval, 0])
    uniform_point = np.array([0, original_step_count - original_step_count / step_count, 0])
    directions = np.eye(3)
    if last_fraction and step_count > 1:
        last_index = last_fraction * original_step_count
        # The state changes least at high noise, so the initial skip is the longest interval.
        best_point = np.array([last_index / (step_count - 0.5) if allows_initial_skip else 0, last_index, 0])
        uniform_point[1] = last_index
        directions = directions[[0, 2]]
    if max_trials > 1:
        best_point = min([best_point, uniform_point], key=get_error)
    stride = max(interval / 4, 1)
    while 0 < len(errors) < max_trials and stride >= 0.5:
        previous_point = best_point
        for move in directions * stride:
            for sign in (1, -1):
                while get_error(best_point + sign * move) < get_error(best_point):
                    best_point = best_point + sign * move
        if best_point is previous_point:
            stride /= 2
    return list(compute_indices(best_point))
