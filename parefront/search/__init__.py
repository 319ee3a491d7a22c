"""The search of a space of recipes for the Pareto front."""
