"""Models whose size is the point."""

import sys

import numpy as np
import onnx
import pytest

from harness.graphs import Graph
from harness.tools import ROOT


def test_over_2_gib_of_external_weights(acc):
    rows, width = 550_000, 1024
    row_bytes = 4 * width
    folder = acc.folder / "elsewhere"
    folder.mkdir()
    with (folder / "table.data").open("wb") as file:  # Sparse: zeros, but for the last row.
        file.seek((rows - 1) * row_bytes)
        file.write(np.full(width, 3, dtype=np.float32).tobytes())

    graph = Graph()
    found = graph.op("Gather", "table", graph.input("ids", dtype=np.int64))
    model = graph.model(graph.mean(graph.op("Mul", found, graph.weight("scale", np.ones(width)))))
    table = model.graph.initializer.add(
        name="table",
        dims=[rows, width],
        data_type=onnx.TensorProto.FLOAT,
        data_location=onnx.TensorProto.EXTERNAL,
    )
    table.external_data.add(key="location", value="table.data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())

    program = acc.compile("elsewhere/model.onnx", devices=1, batch_size=2, freeze="table")
    try:
        run = acc.launch(program, {"ids": [0, rows - 1]}, no_save=True)
    finally:
        program.unlink()
    assert run.column("loss") == [1.5]


def test_fsdp_rank_takes_at_most_45_percent_of_a_ddp_ranks_memory(acc):
    if acc.target != "cpu":
        pytest.skip("resident memory says nothing of a GPU's")
    report = acc.run(sys.executable, ROOT / "bench" / "memory.py", "--limit", 0.45)
    assert "under fsdp" in report
