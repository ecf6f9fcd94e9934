"""A model's elements stay out of the script's own memory, on their way to the ranks and back."""

import copy
import multiprocessing
import os

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from acc.script.client.devices import Devices
from acc.script.host import scratch
from acc.script.session import SESSION


def layers():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(300, 300) for _ in range(5)))


def step(model, optimizer):
    model(torch.ones(4, 300, dtype=model[0].weight.dtype)).square().mean().backward()
    optimizer.step()


def in_file(tensors):
    return [SESSION.scratch.holds(x) for x in tensors if x.dim() == 2]


@pytest.fixture
def sent(enable, monkeypatch):
    """The sizes of the tensors that have gone through the script's socket."""
    monkeypatch.setattr(scratch, "BUDGET_BYTES", 0)
    sizes, ask = [], Devices.ask

    def watch(devices, kind, *attachments, **fields):
        sizes.extend(len(x) for x in attachments if kind == "write")
        return ask(devices, kind, *attachments, **fields)

    monkeypatch.setattr(Devices, "ask", watch)
    return sizes


@pytest.mark.parametrize("mesh", ["fsdp=3", "tp=2,pp=2"])
def test_a_model_is_built_trained_and_saved_through_the_file(enable, sent, tmp_path, mesh):
    plain = layers()
    step(plain, theirs := torch.optim.SGD(plain.parameters(), 0.1, 0.9))
    enable(mesh=mesh)
    model = copy.deepcopy(layers().double().float())
    assert in_file(model.parameters()) == [True, True, True, False, False]
    step(model, optimizer := torch.optim.SGD(model.parameters(), 0.1, 0.9))
    torch.save([model.state_dict(), optimizer.state_dict()], tmp_path / "saved.pt")
    assert sum(x > 300 * 300 for x in sent) == 2
    assert all(in_file(x.lent() for x in model.parameters()))
    weights, state = torch.load(tmp_path / "saved.pt")
    assert all(in_file(weights.values()))
    torch.testing.assert_close(weights, plain.state_dict())
    torch.testing.assert_close(state["state"], theirs.state_dict()["state"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_ranks_read_what_is_mapped_and_unchanged(enable, sent, tmp_path, dtype):
    wide = nn.Sequential(nn.Linear(300, 600), nn.Linear(600, 600), nn.Linear(600, 300)).to(dtype)
    save_file(wide.state_dict(), tmp_path / "model.safetensors")
    enable(2, "fsdp")
    loaded = copy.deepcopy(wide)
    loaded.load_state_dict(load_file(tmp_path / "model.safetensors"), assign=True)
    for model in (wide, loaded):
        model[1].weight.data[3, 4] = 7
    wanted = {name: x.clone() for name, x in wide.state_dict().items()}
    step(loaded, torch.optim.SGD(loaded.parameters(), 0))
    torch.testing.assert_close(loaded.state_dict(), wanted, rtol=0, atol=0)
    assert max(sent) < 300 * 600


def _overwrite(weight):
    weight.detach().numpy()[:] = 0


def test_a_forked_process_has_its_own_copy(enable, sent):
    wanted = layers()[0].weight
    enable(1)
    model = layers()
    child = multiprocessing.get_context("fork").Process(target=_overwrite, args=(model[0].weight,))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert torch.equal(model[0].weight, wanted)


def test_a_full_disk_leaves_the_weights_in_memory(enable, sent, monkeypatch, capsys):
    enable(1)
    monkeypatch.setattr(os, "fstatvfs", lambda _: os.statvfs_result([0] * 10))
    assert not any(in_file(layers().parameters()))
    assert "set TMPDIR" in capsys.readouterr().err
