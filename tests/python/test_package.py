"""The package as users meet it: from another directory, under torchrun."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed as dist

import qccl
from qccl import _version_check

EXAMPLES = Path(__file__).parents[2] / "examples" / "python"


def python(directory, *arguments):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=directory, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_example(directory, monkeypatch, example):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous]
    return python(directory, *torchrun, EXAMPLES / example)


def test_diloco_in_int2_ends_within_a_percent_of_exact(tmp_path, monkeypatch):
    output = run_example(tmp_path, monkeypatch, "diloco.py").replace(",", "")
    exact, int2 = ([float(x) for x in run] for run in re.findall(r"loss (\S+) (\d+) bytes", output))
    assert int2[0] < 1.01 * exact[0] < 2 and int2[1] < exact[1] / 10


def test_a_pipeline_in_int8_ends_within_three_thousandths_of_exact(tmp_path, monkeypatch):
    output = run_example(tmp_path, monkeypatch, "pipeline.py").replace(",", "")
    exact, int8 = ([float(x) for x in run] for run in re.findall(r"loss (\S+) (\d+) bytes", output))
    assert int8[0] < 1.003 * exact[0] < 2.2 and int8[1] < exact[1] / 3


@pytest.mark.parametrize("example", ["ddp.py", "fsdp.py"])
def test_example(tmp_path, monkeypatch, example):
    output = run_example(tmp_path, monkeypatch, example)
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 10
    counts = re.search(r"int8: (\S+) bytes of tensors, (\S+) sent", output).groups()
    tensors, sent = (int(count.replace(",", "")) for count in counts)
    assert sent < 0.275 * tensors


def test_the_backend_needs_no_import_and_python_may_exit_with_a_call_under_way(tmp_path):
    program = """
import os, sys, torch, torch.distributed as dist
assert "qccl" not in sys.modules
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
child = os.fork()
dist.init_process_group("qccl", f"file://{os.getcwd()}/store", world_size=2, rank=int(child == 0))
dist.barrier()
if child == 0:
    dist.all_reduce(torch.ones(1), async_op=True)
else:
    print(os.waitpid(child, 0)[1])
"""
    assert python(tmp_path, "-c", program) == "0\n"


def test_another_pytorch_is_refused_with_a_way_out():
    with pytest.raises(ImportError, match=r"for PyTorch 2\.11\.0.*2\.14\.1") as refusal:
        _version_check.check("2.11.0", "2.14.1")
    command = str(refusal.value).splitlines()[-1]
    usage = subprocess.run(f"{command} --help", shell=True, capture_output=True, text=True).stdout
    assert "Compiles qccl again" in usage


def test_a_backend_that_cannot_register_does_not_break_the_import_of_torch(monkeypatch, caplog):
    monkeypatch.delattr(dist.Backend, "backend_list")
    (entry_point,) = importlib.metadata.entry_points(group="torch.backends", name="qccl")
    entry_point.load()()
    assert "qccl could not register its backend: AttributeError" in caplog.text


def test_the_version_is_the_projects():
    project = (EXAMPLES.parents[1] / "pyproject.toml").read_text()
    assert f'\nversion = "{qccl.__version__}"\n' in project
