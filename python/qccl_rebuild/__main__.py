import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("source")
PACKAGES = Path(__file__).parents[1]


def cmake(*arguments: str | Path) -> None:
    # CMake and Ninja were installed with qccl, in a directory that may not be on the PATH.
    scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    path = os.pathsep.join([*scripts, *os.get_exec_path()])
    if subprocess.run(["cmake", *arguments], env=os.environ | {"PATH": path}).returncode != 0:
        sys.exit("qccl was not rebuilt. The cause is above.")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m qccl_rebuild",
        description="Compiles qccl again, for the PyTorch that is installed now.",
    )
    parser.add_argument(
        "-D",
        action="append",
        default=[],
        dest="definitions",
        metavar="NAME=VALUE",
        help="a CMake option, such as QCCL_CUDA=OFF; the others are as when qccl was installed",
    )
    definitions = [f"-D{definition}" for definition in parser.parse_args().definitions]
    if not SOURCE.is_dir():
        sys.exit(f"This qccl runs from its checkout. Run tools/dev build in {PACKAGES.parent}.")
    if not os.access(PACKAGES / "qccl", os.W_OK):
        sys.exit(f"{PACKAGES / 'qccl'} is not writable. Run this as the user who installed qccl.")

    options = ["-C", str(SOURCE / "options.cmake"), f"-DPython_EXECUTABLE={sys.executable}"]
    with tempfile.TemporaryDirectory(prefix="qccl-") as build:
        cmake("-S", SOURCE, "-B", build, "-G", "Ninja", *options, *definitions)
        cmake("--build", build, "--target", "qccl_python")
        cmake("--install", build, "--component", "python", "--prefix", PACKAGES, "--strip")
    print("qccl is rebuilt.")


if __name__ == "__main__":
    main()
