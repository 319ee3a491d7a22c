"""Errors, logging, files, validation and plug-in discovery. Every other package may import it."""
