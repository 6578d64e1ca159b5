"""Loading the agent that a spec names: `file.py:name`, `module:name` or a ready-made one."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module, util
from inspect import getattr_static, isfunction
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from .. import agents
from ..agent import Agent
from ..errors import UsageError
from ..journal import Journal
from .user_errors import wrap_user_errors

SPEC_FORMS = f"file.py:name, module:name or one of {', '.join(agents.NAMES)}"


def load_agent(
    spec: str, settings: Mapping[str, str] | None = None, *, model: Sequence[str] = (), journal: Journal | None = None
) -> Agent[Any]:
    """Build the agent that `spec` names. `model` and `journal` replace its own."""
    settings = settings or {}
    factory_arguments = {"model": model[0] if len(model) == 1 else list(model), "journal": journal}
    # With these, any `Model()` or `Journal()` in the agent's code is the one that the options name.
    variables = {
        "LOOPBOOK_MODEL": model[0] if model else None,
        "LOOPBOOK_JOURNAL": journal.location if journal else None,
    }
    with override_environment(variables), wrap_user_errors(f"Cannot load {spec}", UsageError):
        agent: object
        if spec in agents.NAMES:
            agent = agents.build(spec, settings, **factory_arguments)
        else:
            agent = _import_agent_or_factory(spec)
            if callable(agent):
                agent = agents.build_from_settings(agent, spec, settings, **factory_arguments)
            elif settings:
                raise UsageError(f"{spec} takes no --set values. Only a function that builds an agent does.")
    agent = _unwrap_workflow(agent)
    if not isinstance(agent, Agent):
        raise UsageError(f"{spec} must be an Agent or a function that returns one, not {type(agent).__name__}.")
    return agent.using(list(model), journal=journal)


def _unwrap_workflow(value: object) -> object:
    workflows = sys.modules.get("loopbook.workflows")  # slow to import, and loaded already if `value` is a workflow
    return cast(Any, value).agent if workflows and isinstance(value, workflows.Workflow) else value


def load_function(spec: str) -> Callable[..., Any]:
    """Load a function. An imported file is not executed again, so a scorer shares its state with the agent's tools."""
    source, name = _split_spec(spec)
    if not name:
        raise UsageError(f"{spec} names no function. Use file.py:name or module:name.")
    with wrap_user_errors(f"Cannot load {spec}", UsageError):
        module = _find_imported_module(make_spec_absolute(source)) or _import_source(source)
    attribute: object = getattr(module, name, None)
    if callable(attribute):
        return attribute
    names = [key for key, value in vars(module).items() if isfunction(value) and value.__module__ == module.__name__]
    raise UsageError(f"{source} has no function {name!r}. Its functions: {', '.join(names) or 'none'}.")


def make_spec_absolute(spec: str) -> str:
    """Return a spec for the same object in which a file path does not depend on the current directory."""
    source, name = _split_spec(spec)
    if not _is_python_file(source):
        return spec
    path = os.path.abspath(os.path.expanduser(source))
    return f"{path}:{name}" if name else path


def is_code_reference(spec: str) -> bool:
    """Return whether `spec` refers to a file or a module, and is not a bare name."""
    return ":" in spec or _is_python_file(spec)


@contextmanager
def override_environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set the environment `variables` that have a value, until the block ends."""
    overrides = {name: value for name, value in variables.items() if value}
    original_values = {name: os.environ.get(name) for name in overrides}
    os.environ.update(overrides)
    try:
        yield
    finally:
        for name, value in original_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _split_spec(spec: str) -> tuple[str, str]:
    """Return the file or module, and the attribute name. A colon after a Windows drive letter is no separator."""
    source, _, name = spec.rpartition(":")
    if source and not _is_python_file(name):
        return source, name
    return spec, ""


def _is_python_file(source: str) -> bool:
    return source.lower().endswith(".py")


def _find_imported_module(path: str) -> ModuleType | None:
    for module in reversed(list(sys.modules.values())):
        if getattr_static(module, "__file__", None) == path:  # `getattr` would load a lazy module
            return module
    return None


def _import_agent_or_factory(spec: str) -> object:
    source, name = _split_spec(spec)
    is_module_spec = bool(name) and all(part.isidentifier() for part in source.split("."))
    if not (_is_python_file(source) or is_module_spec):
        raise UsageError(f"There is no agent {spec!r}. Use {SPEC_FORMS}.")
    module = _import_source(source)
    agent_names = [key for key, value in vars(module).items() if isinstance(value, Agent)]
    workflow_names = [key for key, value in vars(module).items() if _unwrap_workflow(value) is not value]
    # A file's only workflow is its default, since the agents beside it are usually its steps.
    has_default_workflow = len(workflow_names) == 1 and "agent" not in agent_names
    agent_names += workflow_names
    name = name or _choose_default_name(workflow_names if has_default_workflow else agent_names)
    if not hasattr(module, name):
        available = f"Its agents: {', '.join(agent_names)}." if agent_names else "It defines no Agent."
        raise UsageError(f"{source} has no attribute {name!r}. {available} Use {source}:NAME.")
    return getattr(module, name)


def _choose_default_name(agent_names: list[str]) -> str:
    if len(agent_names) == 1:
        return agent_names[0]
    return "agent" if agent_names else "build"


def _import_source(source: str) -> ModuleType:
    if _is_python_file(source):
        return _import_file(Path(make_spec_absolute(source)))
    return _import_module_from(Path.cwd(), source)


def _import_module_from(directory: Path, module_name: str) -> ModuleType:
    sys.path.insert(0, str(directory))
    return import_module(module_name)


def _import_file(path: Path) -> ModuleType:
    """Import `path` as a member of its package if it is in one, and otherwise as a top-level module."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    sys.path.insert(0, str(path.parent))  # as when it is run as a script
    import_root = path.parent
    while (import_root / "__init__.py").is_file() and import_root.name.isidentifier():
        import_root = import_root.parent
    name_parts = path.relative_to(import_root).with_suffix("").parts
    if import_root != path.parent and name_parts[0] not in sys.modules and path.stem.isidentifier():
        return _import_module_from(import_root, ".".join(name_parts))
    has_name_conflict = path.stem in sys.modules or path.stem in sys.stdlib_module_names or "." in path.stem
    module_name = f"_agent_{len(sys.modules)}" if has_name_conflict else path.stem
    module_spec = util.spec_from_file_location(module_name, path)
    assert module_spec and module_spec.loader
    module = util.module_from_spec(module_spec)
    sys.modules[module_name] = module
    module_spec.loader.exec_module(module)
    return module
