"""Exports that are imported on first use, so that torch and SB3 load only when needed."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__` that finds each name in `modules[name]`."""

    def __getattr__(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name]), name)

    return __getattr__


def import_extra(module: str, extra: str) -> Any:
    """A module that only the optional dependencies named `extra` bring."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module} ({error}). Install the {extra!r} extra: in the repository, "
            f"run pip install '.[{extra}]'."
        ) from error


def import_needed(module: str, package: str, purpose: str) -> Any:
    """A module of a dependency that the small install leaves out."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {package}. Run pip install {package}.") from error
