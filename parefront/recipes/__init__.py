"""Recipes, building a variant from one, and saving and loading it."""
