"""Comparison of variants: the Pareto front, diagnostics, the recommendation and the report renderers."""
