"""Typed records, statistics and Pareto logic. Nothing here imports torch."""
