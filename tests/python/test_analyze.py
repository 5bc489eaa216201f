"""python -m qccl.analyze."""

import argparse
import json
import math
import pathlib
import random

import numpy as np
import pytest
import torch
from ranks import on_ranks, relative_error, sample
from test_gradients import Replay, averaged, parallel

import qccl
from qccl import analyze

VALUES = sample(0, (64, 128))


def table(capsys, *arguments):
    analyze.main([str(argument) for argument in arguments])
    output = capsys.readouterr()
    rows = [line.split() for line in output.out.splitlines()[2:]]
    return {row[0]: [float(cell) for cell in row[1:4]] for row in rows}, output.err


def test_figures_match_the_formats(tmp_path, capsys):
    np.save(tmp_path / "x.npy", VALUES.numpy())
    rows, _ = table(capsys, tmp_path / "x.npy", "--plain")
    assert list(rows) == qccl.formats()
    scale = VALUES.abs().amax(1, keepdim=True) / 127
    int8 = (VALUES / scale).round() * scale
    assert rows["int8"][:2] == pytest.approx([8.25, relative_error(int8, VALUES)], rel=0.01)
    assert rows["bf16"][:2] == pytest.approx(
        [16, relative_error(VALUES.bfloat16(), VALUES)], rel=0.01
    )
    assert table(capsys, tmp_path / "x.npy", "--format", "INT4:32")[0]["int4:32"][
        0
    ] == pytest.approx(5, abs=0.1)


def save_safetensors(file):
    entries = {
        "__metadata__": {"format": "pt"},
        "w": {"dtype": "F32", "shape": [64, 128], "data_offsets": [3, 3 + VALUES.nbytes]},
        "ids": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
    }
    header = json.dumps(entries).encode().ljust(0x180)  # So that it starts as a pickle does.
    file.write(len(header).to_bytes(8, "little") + header + bytes(3) + VALUES.numpy().tobytes())


def holding_itself(*items):
    loop = list(items)
    loop.append(loop)
    return loop


EXTRAS = [np.float64(0.5), np.random.RandomState(0).get_state(), argparse.Namespace(rate=1)]
COMPLEX = torch.view_as_complex(VALUES.view(-1, 2))
SAVERS = {
    "safetensors": save_safetensors,
    "with NumPy and other objects": lambda f: torch.save([VALUES, EXTRAS], f),
    "with a meta tensor": lambda f: torch.save([VALUES, VALUES.to("meta")], f),
    "a list that holds itself": lambda f: torch.save(holding_itself(VALUES), f),
    "pickle protocol 3": lambda f: torch.save(VALUES, f, pickle_protocol=3),
    "complex": lambda f: torch.save(COMPLEX.conj().resolve_conj().conj(), f),
    "complex npy": lambda f: np.save(f, COMPLEX.numpy()),
    "many small tensors": lambda f: torch.save(VALUES.flatten().split(100), f),
    "big-endian, Fortran order": lambda f: np.save(
        f, np.asfortranarray(VALUES.numpy().astype(">f4"))
    ),
    "float64": lambda f: np.save(f, VALUES.double().numpy()),
    "npz": lambda f: np.savez_compressed(f, a=VALUES[:8].numpy(), b=VALUES[8:].numpy()),
    "parameter": lambda f: torch.save(torch.nn.Parameter(VALUES), f),
    "checkpoint": lambda f: torch.save({"model": [VALUES, torch.arange(3)], "epoch": 3}, f),
}
if torch.__version__ < "2.15":  # Later versions load this format only by running its code.
    SAVERS["old"] = lambda f: torch.save(VALUES, f, _use_new_zipfile_serialization=False)


@pytest.mark.parametrize("kind", SAVERS)
def test_however_it_was_saved(tmp_path, capsys, monkeypatch, kind):
    monkeypatch.setattr(analyze, "_PIECE", 1024)
    np.save(tmp_path / "clean.npy", VALUES.numpy())
    with open(tmp_path / "file", "wb") as file:
        SAVERS[kind](file)
    saved, clean = (table(capsys, tmp_path / name, "--plain")[0] for name in ("file", "clean.npy"))
    assert saved == clean
    assert 0.003 < table(capsys, tmp_path / "file", "--format", "int8")[0]["int8"][1] < 0.01


def with_an_unscaled_column():
    weight = VALUES * torch.tensor([3000.0] + [1.0] * 127)
    return {"even": sample(1, (64, 128)), "weight": weight, "bias": sample(2, (64,)) / 1000}


def test_it_names_the_tensors_whose_values_are_lost():
    def row(plain):
        return (
            analyze.report(with_an_unscaled_column(), ["int8"], [], plain).splitlines()[-1].split()
        )

    _, _, error, _, zeroed, worst, *_ = row(plain=True)
    assert float(error) < 0.01 and float(zeroed[:-1]) > 45 and worst == "weight"
    assert float(row(plain=False)[4][:-1]) < 2 and "bias" not in row(plain=False)


@on_ranks(2)
def test_it_measures_what_compress_does(rank, size):
    gradients = with_an_unscaled_column()
    model = parallel(Replay(**gradients), "ddp")
    qccl.compress(model, "int4")
    for _ in range(5):
        qccl.reset_stats()
        # With zeros from the other rank, a value is in effect quantized once.
        results = averaged(
            model, {name: x * (size if rank == 0 else 0) for name, x in gradients.items()}
        )
    outcome = analyze.measure([list(gradients.items())], "int4", as_gradients=True)
    for name, tally in outcome.tallies.items():
        assert tally.relative_error == pytest.approx(
            relative_error(results[name], gradients[name]), rel=0.01
        )
        assert tally.zeroed == pytest.approx((results[name] == 0).float().mean().item(), rel=0.01)
    sent = qccl.stats()["int4"]
    assert outcome.wire_bytes == pytest.approx(sent["wire_bytes"] + sent["saved_bytes"], rel=0.03)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64], ids=str)
@on_ranks(2)
def test_errors_are_those_of_a_real_call(rank, size, dtype):
    for count in (3, 4095, 4096, 8191, 8192, 16384):
        sent = sample(0, (count,), dtype)
        arrived = sent.clone()
        qccl.broadcast(arrived, 0, format="int4")
        error = torch.view_as_real(arrived - sent) if dtype.is_complex else arrived.float() - sent
        row = analyze.report(sent, ["int4"], []).splitlines()[-1].split()
        assert float(row[3]) == pytest.approx(error.abs().max().item(), rel=0.01)
        assert float(row[1]) <= 8 * dtype.to_real().itemsize


def test_a_few_scalars_travel_exact(tmp_path, capsys):
    torch.save([torch.tensor(0.3), torch.tensor(7.0)], tmp_path / "x.pt")
    rows, notes = table(capsys, tmp_path / "x.pt")
    assert rows["int8"] == [32, 0, 0] and "would travel exact" in notes


def test_non_finite_values_are_reported(tmp_path, capsys):
    torch.save(
        {"w": torch.cat([VALUES[:, 0], torch.tensor([math.nan, math.inf])]), "v": VALUES},
        tmp_path / "x.pt",
    )
    rows, notes = table(capsys, tmp_path / "x.pt")
    assert "2 NaN or Inf in w" in notes and 0 < rows["int8"][1] < 0.01


class RunsCode:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return pathlib.Path.touch, (self.marker,)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_bad_files_get_one_line_and_run_no_code(tmp_path, capsys):
    marker = tmp_path / "ran"
    torch.save(RunsCode(marker), tmp_path / "code.pt")
    np.save(tmp_path / "code.npy", np.array([RunsCode(marker)]))
    np.save(tmp_path / "integers.npy", np.arange(4))
    (tmp_path / "empty.pt").touch()
    (tmp_path / "text.npy").write_text("1.0, 2.0")
    torch.save(VALUES, tmp_path / "protocol.pt", pickle_protocol=4)
    torch.save(RunsCode(marker), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    torch.save(VALUES.to("meta"), tmp_path / "meta.pt")
    torch.save(torch.nested.nested_tensor([VALUES[0], VALUES[1, 1:]]), tmp_path / "nested.pt")
    torch.save(holding_itself(), tmp_path / "loop.pt")
    for name, message in [
        ("protocol.pt", "pickle protocol 4"),
        ("old.pt", "Unsupported global|not in the zipfile format"),
        ("meta.pt", "a meta tensor has no values"),
        ("nested.pt", "left out .*nested"),
        ("loop.pt", "no dense floating-point tensor"),
        ("code.pt", "only running its code"),
        ("code.npy", "objects"),
        ("integers.npy", "no dense floating-point tensor"),
        ("empty.pt", "it is empty"),
        ("text.npy", "not a .npy"),
        ("missing.pt", "No such file"),
    ]:
        with pytest.raises(SystemExit, match=message) as exit:
            analyze.main([str(tmp_path / name)])
        assert "\n" not in str(exit.value) and capsys.readouterr() == ("", "")
    assert not marker.exists()


@pytest.mark.parametrize("kind", ["safetensors", "npz", "checkpoint", "float64"])
def test_damage_gives_a_table_or_one_line(tmp_path, kind):
    with open(tmp_path / "file", "wb") as file:
        SAVERS[kind](file)
    whole, draw, refused = (tmp_path / "file").read_bytes(), random.Random(0), 0
    for trial in range(60):
        damaged = bytearray(whole[: draw.randrange(len(whole))] if trial < 10 else whole)
        if trial >= 10:
            damaged[draw.randrange(-300, 300)] ^= 1 << draw.randrange(8)
        (tmp_path / "file").write_bytes(damaged)
        try:
            analyze.main([str(tmp_path / "file"), "--format", "int8"])
        except SystemExit as exit:
            assert "\n" not in str(exit)
            refused += 1
    assert refused > 10


def test_dtypes_that_always_travel_exact_are_left_out():
    codes = torch.quantize_per_tensor(VALUES, 0.1, 0, torch.qint8)
    content = {"w": VALUES, "q": codes, "f": VALUES.to(torch.float8_e5m2), "i": VALUES.int()}
    notes = []
    assert [name for name, _ in analyze.float_tensors(content, notes)] == ["w"]
    assert notes == [
        f"left out {name}: {dtype} always travels exact"
        for name, dtype in [("q", "qint8"), ("f", "float8_e5m2"), ("i", "int32")]
    ]
