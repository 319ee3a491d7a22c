"""Identifying a user's function or class by its code and by the values that it refers to."""

import ast
import contextlib
import functools
import hashlib
import inspect
import modulefinder
import re
import sys
import sysconfig
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from parefront.core.hashing import compute_digest

_LIBRARY_DIRECTORIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
_LITERAL_TYPES = (str, bytes, int, float, type(None), PurePath, re.Pattern)


def digest_code(root: object) -> str:
    """Hash the code of `root`, and the data and user code that it refers to. Libraries count by name."""
    root_module = _get_module_name(root)  # A user's package may be installed, like any library.
    digests: dict[int, tuple[object, str]] = {}  # Each object is kept alive, so that no id is reused.

    def is_user_code(value: object) -> bool:
        module = _get_module_name(value)
        package = module.partition(".")[0]
        return package not in ("parefront", "builtins") and (
            module == root_module or not _is_installed(package)
        )

    def digest_value(value: object) -> str:
        if isinstance(value, _LITERAL_TYPES):
            return repr(value)
        if id(value) not in digests:
            digests[id(value)] = value, "cycle"
            parts = [digest_value(part) for part in _get_parts(value, is_user_code(value))]
            if isinstance(value, set | frozenset):
                parts.sort()
            digests[id(value)] = value, compute_digest(parts)
        return digests[id(value)][1]

    return digest_value(root)


def digest_script(script: Path) -> str:
    """Hash the syntax of a file and of the siblings that it imports, independent of their directory."""
    paths = [script, *(script.resolve().parent / sibling for sibling in find_imported_siblings(script))]
    return compute_digest([ast.dump(ast.parse(path.read_bytes())) for path in paths if path.suffix == ".py"])


def find_imported_siblings(script: Path) -> list[Path]:
    """Return the files in the directory of `script` that it imports, relative to that directory."""
    script = script.resolve()
    finder = modulefinder.ModuleFinder([str(script.parent)])
    with contextlib.suppress(SyntaxError):  # Running the script reports it.
        finder.run_script(str(script))
    file_names = [vars(module)["__file__"] for module in finder.modules.values()]
    paths = {Path(file_name) for file_name in file_names if file_name}
    return [path.relative_to(script.parent) for path in sorted(paths - {script})]


def get_captured_values(function: object) -> list[object]:
    """Return what a function, method or partial is bound to: its arguments, closure and globals."""
    if isinstance(function, functools.partial):
        return [function.func, *function.args, *function.keywords.values()]
    if isinstance(function, MethodType):
        return [function.__func__, function.__self__]
    if not isinstance(function, FunctionType):
        return []
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is empty.
            values.append(cell.cell_contents)
    names = _get_global_names(function.__code__)
    return values + [function.__globals__[name] for name in names if name in function.__globals__]


def _get_global_names(code: CodeType) -> list[str]:
    inner_code = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in inner_code for name in _get_global_names(inner))]


def _get_parts(value: object, is_user_code: bool) -> list[object]:
    """Return the values that determine the digest of `value`."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, functools.partial | MethodType):
        return get_captured_values(value)
    if isinstance(value, property):
        return [value.fget]
    if hasattr(type(value), "__array__"):  # A tensor, an array or a data frame.
        array = np.asarray(value.detach().cpu().float() if hasattr(value, "detach") else value)
        return array.tolist() if array.dtype.hasobject else [hashlib.sha256(array.tobytes()).digest()]
    if not is_user_code:
        # A decorator such as functools.cache is library code around the user's.
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        if isinstance(value, staticmethod | classmethod):
            wrapped = value.__func__
        definition = value if isinstance(value, type | FunctionType | ModuleType) else type(value)
        return [definition.__name__, wrapped]
    if isinstance(value, FunctionType):
        return [value.__code__, *get_captured_values(value), vars(value)]
    if isinstance(value, type | ModuleType):
        bases = value.__bases__ if isinstance(value, type) else ()
        members = [item for item in vars(value).items() if _is_defining_member(*item)]
        return [*bases, *members]
    return [type(value), getattr(value, "__dict__", None)]


def _is_defining_member(name: str, member: object) -> bool:
    """Exclude metadata such as __doc__ and __file__."""
    return callable(member) or not name.startswith("__")


def _get_module_name(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    owner = value if isinstance(value, type | FunctionType) else type(value)
    return owner.__module__ or ""


def _is_installed(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return True
    module = sys.modules.get(package)
    location = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    if not location or package == "__main__":
        return False
    path = Path(location).resolve()
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))
