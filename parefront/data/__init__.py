"""Readers of user data, the built-in inputs, and their partition into splits."""
