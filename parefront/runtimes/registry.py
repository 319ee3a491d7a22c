"""The runtimes by name."""

from functools import partial

from parefront.core.plugins import Registry, instantiate_plugin
from parefront.runtimes.compile import CompileRuntime
from parefront.runtimes.eager import EagerRuntime
from parefront.runtimes.onnx.runtime import OnnxRuntime
from parefront.runtimes.runtime import Runtime

RUNTIMES = Registry[Runtime](
    "parefront.runtimes",
    {runtime.name: runtime for runtime in (EagerRuntime(), CompileRuntime(), OnnxRuntime())},
    partial(instantiate_plugin, Runtime),
)
