"""Runtimes, which load a compressed model, and the engines that they return."""
