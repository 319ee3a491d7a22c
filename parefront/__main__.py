"""The entry point of `python -m parefront`."""

from parefront.cli.main import main

main()
