"""The errors that the parent process raises when a request to the worker fails."""


class WorkerError(RuntimeError):
    """The worker died, or its request raised an unexpected error."""


class WorkerTimeoutError(Exception):
    """A request did not finish before its deadline."""


class MetricTimeoutError(Exception):
    """One call of a custom metric did not return within its timeout."""
