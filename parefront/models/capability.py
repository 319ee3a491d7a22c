"""The base class of the components that only some workloads have."""

from typing import ClassVar


class Capability:
    """A component that callers obtain with `Workload.require` or `Workload.find`."""

    task: ClassVar[str]  # The task of the workloads that provide this capability.
    description: ClassVar[str]  # A noun phrase for error messages.
