"""Which PyTorch a build is for, what it says of GPUs, and what a wheel can rebuild from.

Nothing is compiled here: tools/install-check does that.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HAS_NVCC = shutil.which("nvcc") or Path("/usr/local/cuda/bin/nvcc").exists()
NO_NVCC = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"


def add_torch(packages, version, cuda=None):
    """A PyTorch of which only the version is there."""
    (packages / "torch").mkdir(exist_ok=True)
    (packages / "torch" / "__init__.py").touch()
    (packages / "torch" / "version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def run_cmake(cuda, *options):
        add_torch(tmp_path, "2.16.0", cuda)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        off = [f"-DQCCL_{part}=OFF" for part in ("BUILD_TESTS", "BUILD_BENCHMARKS", "MPI", "GLOO")]
        python = ["-DQCCL_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
        places = ["-S", ROOT, "-B", tmp_path / "build"]
        result = run("cmake", "--no-warn-unused-cli", *places, *off, *python, *options)
        return result.returncode == 0, " ".join(result.stderr.split())

    return run_cmake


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


@pytest.mark.parametrize(
    "gpus, architectures",
    [("8.0 8.9", "80"), ("9.0 12.0", "90"), ("8.6 9.0", ""), ("failed", "")],
)
def test_a_wheel_compiles_kernels_only_for_the_gpus_present(tmp_path, gpus, architectures):
    nvidia_smi = tmp_path / "nvidia-smi"
    nvidia_smi.write_text(f"#!/bin/sh\nprintf '%s\\n' {gpus}\n")
    nvidia_smi.chmod(0o755)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(probe LANGUAGES NONE)
        include({ROOT}/cmake/PyTorch.cmake)
        message(NOTICE "[${{CMAKE_CUDA_ARCHITECTURES}}]")""")
    options = [f"-DPython_EXECUTABLE={sys.executable}", f"-DQCCL_NVIDIA_SMI={nvidia_smi}"]
    result = run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DQCCL_WHEEL=ON", *options)
    assert result.stderr == f"[{architectures}]\n"


def test_a_wheels_sources_configure_with_the_options_of_its_build(configure, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDAARCHS", "80;90")
    assert configure("13.0", "-DQCCL_WHEEL=ON", "-DQCCL_CUDA=OFF") == (True, "")
    monkeypatch.delenv("CUDAARCHS")
    run("cmake", "--install", tmp_path / "build", "--component", "source", "--prefix", tmp_path)
    source = tmp_path / "qccl_rebuild" / "source"
    add_torch(tmp_path, "3.0.0", "14.0")
    options = ["-C", source / "options.cmake", f"-DPython_EXECUTABLE={sys.executable}"]
    (tmp_path / "show.cmake").write_text('message(NOTICE "$ENV{CUDAARCHS}")')
    options.append(f"-DCMAKE_PROJECT_INCLUDE={tmp_path}/show.cmake")
    result = run("cmake", "-S", source, "-B", tmp_path / "again", *options)
    assert (result.returncode, result.stderr) == (0, "80;90\n")
    assert "building for PyTorch 3.0.0" in result.stdout and "CUDA component OFF" in result.stdout


@pytest.fixture(params=["pip", "uv"])
def find_torch(request, tmp_path):
    """Runs the search as that installer's isolated build does, for a user who has this version."""
    user, temporary = tmp_path / "user", tmp_path / "temporary"
    venv.create(user, symlinks=True)
    packages = Path(sysconfig.get_path("platlib", "posix_prefix", {"platbase": user}))
    if request.param == "uv":
        venv.create(temporary, symlinks=True)
        python, hiding = temporary / "bin" / "python", {}
    else:
        temporary.mkdir()
        (temporary / "sitecustomize.py").write_text(f"import sys; sys.path.remove('{packages}')")
        python, hiding = user / "bin" / "python", {"PYTHONPATH": str(temporary)}
    path = os.pathsep.join([str(temporary / "bin"), str(user / "bin")])

    def find(version):
        if version:
            add_torch(packages, version, "13.0")
        program = ROOT / "cmake" / "find_torch.py"
        result = run(python, program, "--isolated", env={"PATH": path, **hiding})
        return result.stdout.removeprefix(str(packages)) + result.stderr

    return find


def test_an_isolated_build_is_for_the_users_pytorch(find_torch):
    assert "has no PyTorch" in find_torch(None)
    for version in ("2.11.0a0+gitabc", "2.14.1+cu130", "3.0.0.dev20300101"):
        assert find_torch(version) == f"/torch;{version};13.0"
    assert find_torch("2.9.1").startswith("qccl needs PyTorch 2.11 or later")
