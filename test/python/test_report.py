"""--report, as a real browser draws it."""

import html
import re

from harness.graphs import Graph

HOSTILE = "</script><img src=x onerror=document.title='ran'>&amp;"
BROWSER = [
    "chromium",
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--virtual-time-budget=20000",
]


def test_the_page_draws_itself_and_names_stay_text(acc):
    graph = Graph()
    hidden = graph.op(
        "MatMul", graph.input("x", 4), graph.weight(HOSTILE, [[1] * 6] * 4), name=HOSTILE + "!"
    )
    product = graph.op("MatMul", graph.op("Tanh", hidden), graph.weight("second", [[1] * 3] * 6))
    path = graph.save(graph.mean(graph.op("Tanh", product)), acc.folder)
    page = acc.folder / "plan.html"
    acc.run_compiler(path, mesh="fsdp=2,pp=2", plan_only=True, report=page)
    assert not re.search(r"<(link|img)|<script [^>]*src=", page.read_text())

    acc.environment["HOME"] = str(acc.folder)
    drawn = acc.run(*BROWSER, "--dump-dom", page.as_uri())
    body = drawn[: drawn.index("<style>")]
    assert "<title>The plan for model.onnx</title>" in body
    assert f"<td>{html.escape(HOSTILE, quote=False)}</td>" in body
    assert "<img" not in body
    for part in (
        "dim 0 over fsdp, stage 1",
        "stage 1: communication",
        "<path d=",
        "<rect ",
        "split-stages",
    ):
        assert part in body
    assert "Predicted for" in body
