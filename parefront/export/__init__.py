"""Exporters, which write a compressed model in a format that other tools load."""
