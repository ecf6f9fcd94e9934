"""The manual's commands work, its links lead somewhere, and its generated pages are current."""

import math
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness.tools import BIN, CPU_PLUGIN, ROOT, Run


def enter(acc):
    shutil.copytree(ROOT / "examples", acc.folder / "examples", dirs_exist_ok=True)
    acc.environment["PATH"] = f"{BIN}:{Path(sys.executable).parent}:{acc.environment['PATH']}"
    acc.environment["PLUGIN"] = str(CPU_PLUGIN)
    return acc


def blocks_of(page, kind="console"):
    return re.findall(rf"^```{kind}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def follow(acc, block):
    """Runs the commands, which must print the lines below them, apart from numbers and `...`."""

    def without_numbers(text):
        return re.sub(r"\d[\d.]*(e-\d+)?", "0", text)

    lines = block.replace("\\\n", "").splitlines()
    commands = [line[2:] for line in lines if line.startswith("$ ")]
    flags = "-c" if "error:" in block else "-ec"
    output = acc.run("bash", flags, "\n".join(["exec 2>&1", *commands, "wait"]))
    for line in lines:
        pattern = ".*".join(map(re.escape, without_numbers(line).split("...")))
        assert line.startswith("$ ") or re.search(pattern, without_numbers(output)), output
    return output


def test_readme(acc):
    output = enter(acc).run("bash", "-ec", "".join(blocks_of("README.md", "sh")))
    assert float(re.search(r"accuracy (.*)%", output)[1]) > 90
    losses = Run(acc.folder / "run").column("loss")
    assert losses[-1] < losses[0] / 2


def test_tutorial(acc):
    output = follow(enter(acc), "".join(blocks_of("docs/tutorial.md")))
    first_losses = re.findall(r"step 50: .*", output)
    assert first_losses == first_losses[:1] * 3
    assert "a step has 64 rows, on 4 devices" in output
    last = Run(acc.folder / "spirals").steps[-1]
    assert last["step"] == 200
    assert last["eval_loss"] < 0.2
    for name in ("step-150.safetensors", "logits.npz", "plan.html", "script-run/metrics.jsonl"):
        assert (acc.folder / name).stat().st_size


def example(name):
    (block,) = (x for x in blocks_of("examples/README.md") if f"examples/{name}/" in x)
    return block


@pytest.fixture(scope="module")
def reader(new_acc):
    """One who has the files of the tutorial and of the Parquet example."""
    acc = enter(new_acc())
    follow(acc, example("parquet"))
    follow(acc, "$ python examples/quickstart/export.py\n$ acc-compile model.pt2")
    return acc


def test_the_parquet_example_learns(reader):
    assert Run(reader.folder / "lines-run").steps[-1]["eval_loss"] < 0.3


PAGES = [x.name for x in sorted(ROOT.glob("docs/*.md")) if "```console\n$" in x.read_text()]


@pytest.mark.parametrize("page", [x for x in PAGES if x not in ("installing.md", "tutorial.md")])
def test_a_page_opens_with_what_its_command_prints(reader, page):
    follow(reader, blocks_of(f"docs/{page}")[0])


def test_the_image_example_learns(acc):
    assert float(re.findall(r"accuracy (.*)%", follow(enter(acc), example("images")))[-1]) > 90


def test_the_lora_example_learns(acc):
    output = follow(enter(acc), example("lora").replace(".py", ".py --steps 20"))
    first, second = map(float, re.findall(r"{'loss': '(.*?)'", output))
    assert second < first / 2
    assert (acc.folder / "adapter/adapter_model.safetensors").exists()


def test_the_notebook_learns_in_a_real_kernel(acc):
    enter(acc).environment |= {"PYTHONPATH": str(ROOT / "python"), "HOME": str(acc.folder)}
    acc.run("jupyter-execute", "--inplace", "examples/notebook/sine.ipynb")
    answer = re.search(
        r"is about (\d\.\d+)", (acc.folder / "examples/notebook/sine.ipynb").read_text()
    )
    assert float(answer[1]) == pytest.approx(math.sin(1), abs=0.03)


@pytest.mark.parametrize("name", ["flags", "ops", "passes"])
def test_reference_is_current(acc, name):
    acc.environment["ACC_BIN"] = str(BIN)
    assert (ROOT / f"docs/{name}.md").read_text() == acc.run(ROOT / "scripts/reference", name)


def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]:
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
