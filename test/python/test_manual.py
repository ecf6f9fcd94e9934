"""The manual's commands work, its links lead somewhere, and its generated pages are current."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from harness.tools import BIN, ROOT, Run


def follow(acc, page):
    """Runs the page's `sh` blocks in turn, and returns what they print."""
    shutil.copytree(ROOT / "examples", acc.folder / "examples")
    acc.environment["PATH"] = f"{BIN}:{Path(sys.executable).parent}:{acc.environment['PATH']}"
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return acc.run("bash", "-e", "-c", "".join(blocks))


def test_readme(acc):
    assert float(re.search(r"accuracy (.*)%", follow(acc, "README.md"))[1]) > 90
    losses = Run(acc.folder / "run").column("loss")
    assert losses[-1] < losses[0] / 2


def test_tutorial(acc):
    output = follow(acc, "docs/tutorial.md")
    first_losses = re.findall(r"step 50: .*", output)
    assert first_losses == first_losses[:1] * 3
    assert "chosen" in output
    last = Run(acc.folder / "spirals").steps[-1]
    assert last["step"] == 200
    assert last["eval_loss"] < 0.2
    for name in ("step-150.safetensors", "logits.npz", "plan.html", "script-run/metrics.jsonl"):
        assert (acc.folder / name).stat().st_size


@pytest.mark.parametrize("name", ["flags", "ops", "passes"])
def test_reference_is_current(acc, name):
    acc.environment["ACC_BIN"] = str(BIN)
    assert (ROOT / f"docs/{name}.md").read_text() == acc.run(ROOT / "scripts/reference", name)


def test_links_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_walkthrough_shows_real_ir(acc):
    def lines_of(ir):
        """Without the names of values, locations and indentation."""
        return {re.sub(r"%[\w#:]+| loc\(.*", "", line).strip() for line in ir.splitlines()}

    page = (ROOT / "docs/architecture.md").read_text()
    excerpts = re.findall(r"^```mlir\n// --emit (\w+)\n(.*?)^```", page, re.M | re.S)
    assert len(excerpts) > 3
    model = ROOT / "examples/one_layer/model.mlir"
    for phase, excerpt in excerpts:
        real = acc.run_compiler(
            model, strategy="fsdp", devices=2, optimizer="sgd", target="cpu", emit=phase
        )
        assert lines_of(excerpt) - {"..."} <= lines_of(real)


def test_each_pass_has_a_lit_test():
    tested = "".join(path.read_text() for path in ROOT.glob("test/lit/**/*.mlir"))
    passes = re.findall(r"^## `(.*)`", (ROOT / "docs/passes.md").read_text(), re.M)
    assert [name for name in passes if not re.search(rf"(--|\(){name}\b", tested)] == []
