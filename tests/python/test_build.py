"""What a build says when it would not serve the GPUs of the PyTorch that it is for."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HAS_NVCC = shutil.which("nvcc") or Path("/usr/local/cuda/bin/nvcc").exists()
NO_NVCC = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Configures the extension for a PyTorch of which only the version is there."""

    def run(cuda, *options):
        (tmp_path / "torch").mkdir(exist_ok=True)
        (tmp_path / "torch" / "__init__.py").touch()
        (tmp_path / "torch" / "version.py").write_text(f"__version__ = '2.16.0'\ncuda = {cuda!r}\n")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        off = [f"-DQCCL_{part}=OFF" for part in ("BUILD_TESTS", "BUILD_BENCHMARKS", "MPI", "GLOO")]
        python = ["-DQCCL_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
        command = [
            "cmake",
            "--no-warn-unused-cli",
            "-S",
            ROOT,
            "-B",
            tmp_path / "build",
            *off,
            *python,
            *options,
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode == 0, " ".join(result.stderr.split())

    return run


def test_a_build_without_nvcc_says_so_unless_that_was_asked_for(configure):
    lacking = "qccl would be built without GPU support: nvcc was not found"
    works, said = configure("13.0", NO_NVCC, "-DQCCL_NVIDIA_SMI=/has/a/driver")
    assert not works and lacking in said
    works, said = configure("13.0", "-DQCCL_NVIDIA_SMI=")
    assert works and lacking in said
    assert configure(None) == (True, "")
    assert configure("13.0", "-DQCCL_CUDA=OFF", "-DQCCL_NVIDIA_SMI=/has/a/driver") == (True, "")


@pytest.mark.skipif(not HAS_NVCC, reason="there is no nvcc")
def test_a_toolkit_that_is_newer_than_pytorchs_is_refused(configure):
    works, said = configure("11.8")
    assert not works and "uses CUDA 11.8, but nvcc is that of CUDA" in said
