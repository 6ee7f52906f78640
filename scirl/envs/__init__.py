"""Finds an environment by name: a folder here, or an entry point in someone else's package."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from pydantic import ValidationError

from scirl.agent import Environment, EnvironmentOptions, Sandbox, Task
from scirl.errors import ScirlError, describe_invalid

ENTRY_POINT_GROUP = "scirl.environments"


@functools.cache
def environment_class(name: str) -> type[Environment]:
    """A folder exports its class as `ENVIRONMENT`; an entry point names the class itself."""
    built_in = [module.name for module in pkgutil.iter_modules(__path__) if module.ispkg]
    if name in built_in:
        return importlib.import_module(f"{__name__}.{name}").ENVIRONMENT
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name in installed.names:
        return installed[name].load()
    known = ", ".join(sorted([*built_in, *installed.names]))
    raise ScirlError(f"There is no environment {name!r}. Install the package that has it, or use one of: {known}.")


def environment_options(name: str, options: Mapping[str, Any] | None = None) -> EnvironmentOptions:
    model = environment_class(name).Options
    try:
        return model.model_validate(options or {})
    except ValidationError as error:
        raise ScirlError(
            f"Invalid option of the {name} environment: {describe_invalid(error)}. "
            f"Its options are {', '.join(model.model_fields)}."
        ) from None


def make_environment(task: Task, sandbox: Sandbox, options: Mapping[str, Any] | None = None) -> Environment:
    return environment_class(task.environment).create(task, sandbox, environment_options(task.environment, options))
