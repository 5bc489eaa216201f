"""The docs say what the code does: their programs run, and their reference and links are whole."""

import inspect
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

import qccl

ROOT = Path(__file__).parents[2]
FIRST = ROOT / "examples" / "first"
BUILD = ROOT / "build" / "release"
REFERENCE = (ROOT / "docs" / "python.md").read_text()


def blocks(text):
    return re.findall(r"^```\w+\n(.*?)^```", text, re.M | re.S)


GETTING_STARTED = blocks((ROOT / "docs" / "getting-started.md").read_text())


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs the page's commands that mention a word, and expects the output that comes next."""
    shutil.copytree(FIRST, tmp_path / "examples" / "first")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=":")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("PET_LOCAL_ADDR", "127.0.0.1")  # torchrun's --local-addr.
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(f"OMPI_{name}", "1")

    def run(word):
        (index,) = (i for i, block in enumerate(GETTING_STARTED) if word in block)
        commands, output = GETTING_STARTED[index : index + 2]
        result = subprocess.run(
            ["sh", "-ec", commands], cwd=tmp_path, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert result.stdout.endswith(output)

    return run


@pytest.mark.parametrize("name", ["train.py", "average.cpp", "CMakeLists.txt"])
def test_getting_started_shows_the_whole_file(name):
    assert (FIRST / name).read_text() in GETTING_STARTED


def test_the_first_python_program_prints_what_the_page_shows(follow):
    follow("torchrun")


@pytest.mark.skipif(not BUILD.exists(), reason="tools/dev build has not run")
def test_the_first_cpp_program_prints_what_the_page_shows(follow, tmp_path):
    for component in ("qccl", "mpi"):
        options = ["--prefix", tmp_path / ".local", "--component", component]
        subprocess.run(["cmake", "--install", BUILD, *options], check=True)
    follow("mpirun")


def test_the_reference_has_a_heading_for_each_public_name_and_no_other():
    headings = re.findall(r"^### (.*)", REFERENCE, re.M)
    assert sorted(name for line in headings for name in line.split(", ")) == sorted(qccl.__all__)


def test_the_reference_gives_each_functions_parameters():
    calls = dict(re.findall(r"^qccl\.(\w+)\((.*?)\)$", "".join(blocks(REFERENCE)), re.M | re.S))
    functions = {name for name in qccl.__all__ if not inspect.isclass(getattr(qccl, name))}
    assert functions <= calls.keys()
    for name, parameters in calls.items():
        if not inspect.isbuiltin(getattr(qccl, name)):
            documented = re.findall(r"(?:^|,)\s*(\w+)", parameters)
            assert documented == list(inspect.signature(getattr(qccl, name)).parameters), name


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
