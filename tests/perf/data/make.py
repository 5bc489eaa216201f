"""Writes the .npy files here with NumPy. Element [i, j, ...] is 100 i + 10 j + ... plus 0.5."""

from pathlib import Path

import numpy as np


def numbered(*shape):
    index = np.indices(shape)
    return 0.5 + sum(axis * 10.0 ** (2 - k) for k, axis in enumerate(index))


def save(name, array, version=None):
    with open(Path(__file__).parent / f"{name}.npy", "wb") as file:
        np.lib.format.write_array(file, np.asanyarray(array), version)


table = numbered(3, 4)
for major in (1, 2, 3):
    save(f"version{major}", table.astype("<f4"), (major, 0))
for size in (2, 4, 8):
    save(f"little{size}", table.astype(f"<f{size}"))
    save(f"big{size}", table.astype(f">f{size}"))
save("fortran", np.asfortranarray(table))
save("x87", table.astype("<f16"))  # Written on x86-64.
save("x87_big", table.astype(">f16"))

save("cube", numbered(2, 3, 4))
save("cube_fortran", np.asfortranarray(numbered(2, 3, 4)))
save("vector", numbered(3))
save("scalar", 0.5)

save("empty", np.zeros((2, 0)))
save("integers", table.astype("<i4"))
save("complex", table.astype("<c8"))
save("structured", np.zeros(2, [("shape", "<f4"), ("b", "<f4")]))
save("nan", [[1.0, 2.0], [3.0, np.nan]])
np.savez(Path(__file__).parent / "archive.npz", table)
