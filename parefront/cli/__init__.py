"""The command line, a thin layer over `parefront.api`."""
