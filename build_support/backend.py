"""scikit-build-core, asking for torch and nvcc only where they are missing."""

from typing import Any

import environment
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

environment.add_unactivated_venv_to_path()


def missing_tools() -> list[str]:
    torch = [] if environment.find_torch() else ["torch>={}.{}".format(*environment.OLDEST_TORCH)]
    return torch + environment.nvcc_requirements(environment.find_driver())


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + missing_tools()


def get_requires_for_build_editable(config_settings: dict[str, Any] | None = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + missing_tools()
