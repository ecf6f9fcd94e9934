"""Data trains the same however it was saved, and what cannot be converted is refused by name."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness.graphs import weighted_mean
from harness.tools import INPUT_ERROR, fails

# Small whole numbers, which every type holds exactly.
X = np.random.default_rng(0).integers(0, 9, (11, 20)).astype(np.float32)
LABELS = np.arange(11) % 10


def losses(acc, program, data):
    return acc.launch(program, data, no_save=True).column("loss")


@pytest.fixture(scope="module")
def plain_losses(new_acc, mlp_program):
    return losses(new_acc(), mlp_program, {"x": X, "labels": LABELS})


@pytest.fixture(scope="module")
def one_input(new_acc):
    acc = new_acc()
    return acc.compile(weighted_mean(np.arange(20), acc.folder), batch_size=4, devices=2)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X.astype(np.float64), "labels": LABELS.astype(np.int32)},
        {"x": X.astype(np.float16), "labels": LABELS.astype(np.uint64)},
        {"x": X.astype(np.uint8), "labels": LABELS.astype(np.float64)},
        {"x": np.asfortranarray(X.astype(">f8")), "labels": LABELS.astype(">i2")},
        {"x": X, "labels": LABELS, "notes": np.array([None, {}]), "names": np.array(["a"])},
    ],
    ids=["wide-floats", "narrow-floats", "kinds-swapped", "fortran-big-endian", "extra-arrays"],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_types_and_layouts(acc, mlp_program, plain_losses, save, arrays):
    save(acc.folder / "data.npz", **arrays)
    assert losses(acc, mlp_program, "data.npz") == plain_losses


def test_safetensors_and_folders(acc, mlp_program, plain_losses):
    save_file({"x": X, "labels": LABELS}, acc.folder / "data.safetensors")
    np.save(acc.folder / "x.npy", X)
    np.save(acc.folder / "labels.npy", LABELS)
    for source in ("data.safetensors", acc.folder):
        assert losses(acc, mlp_program, source) == plain_losses


def test_one_array_needs_no_name(acc, one_input):
    np.savez(acc.folder / "unnamed.npz", X)
    np.save(acc.folder / "features.npy", X)
    wanted = losses(acc, one_input, {"x": X})
    for source in ("unnamed.npz", "features.npy"):
        assert losses(acc, one_input, source) == wanted


def test_two_arrays_need_names(acc, one_input):
    np.savez(acc.folder / "unnamed.npz", X, X)
    with fails(INPUT_ERROR, "'x'", "arr_0, arr_1"):
        acc.launch(one_input, "unnamed.npz")


@pytest.mark.parametrize(
    ("arrays", "causes"),
    [
        ({"labels": LABELS + 0.5}, ["'labels'", "0.5", "int64"]),
        ({"x": np.full(X.shape, 1e300)}, ["'x'", "1e+300", "float32"]),
        ({"x": np.full(X.shape, 2**24 + 1)}, ["'x'", "16777217", "float32"]),
        ({"x": X.astype(np.complex64)}, ["'x'", "<c8"]),
        ({"labels": LABELS.astype(object)}, ["'labels'", "|O"]),
        ({"x": X[:0], "labels": LABELS[:0]}, ["no rows"]),
    ],
    ids=["fractions", "overflow", "lost-digits", "complex", "pickled", "empty"],
)
def test_what_would_be_lost_is_refused(acc, mlp_program, arrays, causes):
    with fails(INPUT_ERROR, *causes):
        acc.launch(mlp_program, {"x": X, "labels": LABELS} | arrays)
