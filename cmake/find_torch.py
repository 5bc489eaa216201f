"""Finds the PyTorch to build for, without importing it.

As a program, it prints that PyTorch's directory, version and CUDA version as a CMake list. With
--isolated, it also looks outside an installer's build environment.
"""

import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

OLDEST = (2, 11)

# Prints where PyTorch is, unless this is another Python than the one whose prefix it is given.
_PROBE = """
import importlib.util, sys
spec = importlib.util.find_spec("torch")
if spec and spec.origin and sys.base_prefix == sys.argv[1]:
    print(spec.origin)
"""


def _users_python() -> str | None:
    """The Python of the environment that qccl is being installed into.

    Installers do not name it. uv builds in a temporary environment, which it puts at the front of
    the PATH, so the user's active one comes next. pip builds with the user's Python itself.
    """
    first, *others = os.get_exec_path()
    if Path(first) == Path(sys.executable).parent:
        return shutil.which("python3", path=os.pathsep.join(others))
    return sys.executable


def _users_origin() -> str | None:
    python = _users_python()
    if python is None:
        return None
    # With these two, pip hides the user's packages from a build.
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    environment = {name: value for name, value in os.environ.items() if name not in hiding}
    command = [python, "-c", _PROBE, sys.base_prefix]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout.strip()


def find_torch(isolated: bool) -> tuple[Path, str, str] | None:
    """PyTorch's directory, its version, and its CUDA's version or "". Exits if it is too old."""
    spec = importlib.util.find_spec("torch")
    origin = (spec and spec.origin) or (isolated and _users_origin())
    if not origin:
        return None
    root = Path(origin).parent
    about = runpy.run_path(str(root / "version.py"))
    version = about["__version__"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        sys.exit(
            f"qccl needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, but {root} is {version}. "
            "Upgrade PyTorch first."
        )
    return root, version, about["cuda"] or ""


if __name__ == "__main__":
    found = find_torch(isolated="--isolated" in sys.argv)
    if found is None:
        sys.exit(f"QCCL_PYTHON is ON, but {sys.executable} has no PyTorch")
    print(*found, sep=";", end="")
