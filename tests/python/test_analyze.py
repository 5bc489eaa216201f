"""python -m qccl.analyze."""

import math
import pathlib

import numpy as np
import pytest
import torch
from ranks import relative_error, sample

from qccl import analyze

VALUES = sample(0, (64, 128))


def table(capsys, *arguments):
    analyze.main([str(argument) for argument in arguments])
    output = capsys.readouterr()
    rows = [line.split() for line in output.out.splitlines()[2:]]
    return {row[0]: [float(cell) for cell in row[1:4]] for row in rows}, output.err


def test_figures_match_the_formats(tmp_path, capsys):
    np.save(tmp_path / "x.npy", VALUES.numpy())
    rows, _ = table(capsys, tmp_path / "x.npy")
    scale = VALUES.abs().amax(1, keepdim=True) / 127
    int8 = (VALUES / scale).round() * scale
    assert rows["int8"][:2] == pytest.approx([8.25, relative_error(int8, VALUES)], rel=0.01)
    assert rows["bf16"][:2] == pytest.approx(
        [16, relative_error(VALUES.bfloat16(), VALUES)], rel=0.01
    )
    assert table(capsys, tmp_path / "x.npy", "--format", "INT4:32")[0]["int4:32"][0] == 5


SAVERS = {
    "big-endian, Fortran order": lambda f: np.save(
        f, np.asfortranarray(VALUES.numpy().astype(">f4"))
    ),
    "float64": lambda f: np.save(f, VALUES.double().numpy()),
    "npz": lambda f: np.savez_compressed(f, a=VALUES[:8].numpy(), b=VALUES[8:].numpy()),
    "parameter": lambda f: torch.save(torch.nn.Parameter(VALUES), f),
    "checkpoint": lambda f: torch.save({"model": [VALUES, torch.arange(3)], "epoch": 3}, f),
    "old torch.save": lambda f: torch.save(VALUES, f, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_however_it_was_saved(tmp_path, capsys, kind):
    np.save(tmp_path / "clean.npy", VALUES.numpy())
    with open(tmp_path / "file", "wb") as file:
        SAVERS[kind](file)
    assert table(capsys, tmp_path / "file")[0] == table(capsys, tmp_path / "clean.npy")[0]


def test_non_finite_values_are_reported(tmp_path, capsys):
    torch.save({"w": torch.tensor([1, math.nan, math.inf, 0.3])}, tmp_path / "x.pt")
    rows, notes = table(capsys, tmp_path / "x.pt")
    assert "2 NaN or Inf in w" in notes and rows["int8"][1] < 0.01


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return pathlib.Path.touch, (self.marker,)


def test_bad_files_get_a_message_and_run_no_code(tmp_path):
    marker = tmp_path / "ran"
    torch.save(RunsCode(marker), tmp_path / "code.pt")
    np.save(tmp_path / "code.npy", np.array([RunsCode(marker)]))
    np.save(tmp_path / "integers.npy", np.arange(4))
    (tmp_path / "empty.pt").touch()
    (tmp_path / "text.npy").write_text("1.0, 2.0")
    for name, message in [
        ("code.pt", "only running its code"),
        ("code.npy", "objects"),
        ("integers.npy", "no dense floating-point tensor"),
        ("empty.pt", "damaged"),
        ("text.npy", "not a .npy"),
        ("missing.pt", "No such file"),
    ]:
        with pytest.raises(SystemExit, match=message):
            analyze.main([str(tmp_path / name)])
    assert not marker.exists()
