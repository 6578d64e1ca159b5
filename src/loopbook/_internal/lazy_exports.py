"""Lets a package export names from modules that are imported only when one of those names is used."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module


def import_export(package_name: str, exports_by_module: Mapping[str, Sequence[str]], name: str) -> object:
    """Implement the `__getattr__` of a package. The keys of `exports_by_module` are relative to that package."""
    for module_name, exported_names in exports_by_module.items():
        if name in exported_names:
            value = getattr(import_module(f"{package_name}.{module_name}"), name)
            setattr(sys.modules[package_name], name, value)
            return value
    raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
