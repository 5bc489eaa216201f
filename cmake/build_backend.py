"""scikit-build-core, which asks for a PyTorch to build with only if the user has none.

The extension works only with the PyTorch that it was compiled against. If that were a fixed build
requirement, an installer would fetch the newest for the build, whichever one the user has.
"""

from collections.abc import Mapping

from find_torch import find_torch
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403  (the other hooks)


def _torch_if_missing() -> list[str]:
    return [] if find_torch(isolated=True) else ["torch"]


def get_requires_for_build_wheel(config_settings: Mapping[str, str] | None = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + _torch_if_missing()


def get_requires_for_build_editable(config_settings: Mapping[str, str] | None = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + _torch_if_missing()
