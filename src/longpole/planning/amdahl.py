"""Amdahl's law, which takes the critical path as the serial part. It is a pessimistic guide."""

from math import inf, isnan

from longpole.core.errors import UsageError


def amdahl(p: float, n: float) -> float:
    """The speed-up on `n` workers when the fraction `p` of the work is parallel. No workers give 0."""
    if isnan(p) or isnan(n):
        raise UsageError(f"amdahl takes a fraction and a worker count, not {p!r} and {n!r}")
    if n <= 0:
        return 0.0
    p = min(max(p, 0.0), 1.0)
    time = (1 - p) + p / n
    return 1 / time if time else inf
