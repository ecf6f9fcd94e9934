"""Whatever device a script names, in whichever thread, its own tensors are on the host."""

import copy
import functools
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
import torch._lazy.ts_backend
import transformers as hf
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.data import DataLoader, TensorDataset

import acc as package
from acc.script.client.devices import memory_of
from acc.script.tensor import eviction
from harness.script_sessions import Trainee

HAS_GPU = torch.cuda.is_available()


@pytest.fixture(scope="session")
def device():
    """A real one. Lazy tensors have no host memory either, and do not mix with the host's."""
    if HAS_GPU:
        return "cuda"
    torch._lazy.ts_backend.init()
    return "lazy"


def in_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


def reaches_cuda(action):
    try:
        return action().device.type == "cuda"
    except (AssertionError, RuntimeError) as error:
        return not HAS_GPU and "cuda" in str(error).lower()


MOVES = [
    lambda: torch.ones(2).to("cuda:0"),
    lambda: torch.ones(2).to(device=torch.device("cuda"), dtype=torch.float16),
    lambda: torch.ones(2).cuda(),
    lambda: torch.ones(2).type("torch.cuda.HalfTensor"),
    lambda: nn.Linear(2, 2).cuda().weight,
]
FACTORIES = [
    lambda: torch.ones(2, device="cuda"),
    lambda: torch.ones(2).new_zeros(2, device="cuda"),
]


def test_cuda_is_the_host_in_every_thread_until_acc_is_disabled(enable):
    with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
        older.submit(int).result()
        for _ in range(2):
            enable()
            work = [(older, x) for x in MOVES] + [(newer, x) for x in MOVES + FACTORIES]
            assert all(pool.submit(action).result().is_cpu for pool, action in work)
            for pool in (older, newer):
                assert not pool.submit(lambda: torch.ones(2).pin_memory()).result().is_pinned()
                with pytest.raises(package.CaptureError, match="no back end for MPS"):
                    pool.submit(lambda: torch.ones(2).to("mps")).result()
            package.disable()
            assert all(pool.submit(reaches_cuda, action).result() for pool, action in work)


def test_subclasses_still_know_the_methods(enable):
    enable()
    assert nn.LazyLinear(2).to("cuda", torch.float16).weight.dtype == torch.float16


def test_files_load_to_the_host(enable, tmp_path):
    x, safe, pickled = torch.randn(3), tmp_path / "x.safetensors", tmp_path / "x.pt"
    safetensors.torch.save_file({"x": x}, safe)
    torch.save(x, pickled)
    enable()
    for load in (
        lambda: safetensors.torch.load_file(safe, device="cuda:0")["x"],
        lambda: safetensors.torch.load_file(safe, device=0, backend="pread")["x"],
        lambda: safetensors.safe_open(safe, "pt", device="cuda").get_slice("x")[:],
        lambda: torch.load(pickled, map_location="cuda"),
        lambda: torch.load(pickled, map_location=lambda storage, _: storage.cuda(0)),
    ):
        assert torch.equal(load(), x)
        assert torch.equal(in_thread(load), x)


def test_older_ways_to_name_cuda(enable):
    kept = torch.cuda.DoubleTensor
    torch.set_default_device("cuda")
    try:
        enable()
        assert torch.ones(2).is_cpu
    finally:
        torch.set_default_device(None)
    standin = nn.Linear(2, 2)(torch.ones(2))
    for x in (torch.ones(2), standin):
        assert x.type(kept).dtype == x.type(dtype="torch.cuda.DoubleTensor").dtype == torch.float64
    assert torch.cuda.LongTensor([1, 2]).is_cpu
    assert not torch.ones(2, pin_memory=True).is_pinned()
    package.disable()
    assert torch.cuda.DoubleTensor is kept


def test_a_device_map_changes_no_loss(enable, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 16}
    config = hf.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    hf.LlamaForCausalLM(config).save_pretrained(tmp_path)
    tokens = torch.randint(16, (4, 6))
    load = functools.partial(hf.AutoModelForCausalLM.from_pretrained, tmp_path)

    def loop(model):
        optimizer = torch.optim.SGD(model.train().parameters(), 0.5)
        for _ in range(2):
            x = tokens.to(model.device)
            loss = model(x, labels=x).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    def trainer(model):
        arguments = hf.TrainingArguments(
            tmp_path / "out", max_steps=2, learning_rate=0.1, save_strategy="no", report_to=[]
        )
        rows = [{"input_ids": x, "labels": x} for x in tokens]
        return hf.Trainer(model, arguments, train_dataset=rows).train().training_loss

    wanted = list(loop(load()))
    enable(2)
    for device_map in ("cuda:0", "cuda", 0, {"": 0}, {"model": 0, "lm_head": 1}, "auto"):
        assert list(loop(load(device_map=device_map))) == pytest.approx(wanted, rel=1e-4)
    assert trainer(load(device_map="cuda:0")) == pytest.approx(trainer(load()))
    with pytest.raises(package.CaptureError, match="no back end for MPS"):
        load(device_map="mps")


def test_training_goes_on_from_a_device(enable, device):
    def trainee_on(device):
        torch.manual_seed(0)
        trainee = Trainee(nn.Linear(6, 6, bias=False), nn.Tanh(), nn.Linear(6, 6))
        model = trainee.model
        model[4].weight = model[2].weight
        model.register_buffer("shift", torch.randn(5))
        model.register_forward_hook(lambda module, _, scores: scores + module.shift)
        trainee.optimizer = torch.optim.AdamW(model.parameters(), 0.1)
        trainee.step()  # On the host, since the lazy back end fails at it.
        trainee.loss().backward()
        state = trainee.optimizer.state_dict()
        model.to(device)
        model[4].weight = model[2].weight
        trainee.optimizer = torch.optim.AdamW(model.parameters())
        trainee.optimizer.load_state_dict(state)
        trainee.x, trainee.labels = trainee.x.to(device), trainee.labels.to(device)
        trainee.loss()  # Leaves scores with a graph.
        return trainee

    plain, trainee = trainee_on("cpu"), trainee_on(device)
    wanted = [plain.step() for _ in range(3)]
    memory = [StorageWeakRef(x.untyped_storage()) for x in trainee.model.parameters()]
    enable(2, "fsdp")
    gc.collect()
    assert all(x.expired() for x in memory)
    with pytest.raises(RuntimeError, match="computed on a device before"):
        trainee.scores.sum().backward()
    assert [trainee.step() for _ in range(3)] == pytest.approx(wanted, rel=1e-4)
    assert trainee.model[4].weight is trainee.model[2].weight


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
def test_data_from_a_device_meets_the_hosts(enable, device):
    rows, layer = torch.randn(6, 2), nn.Linear(2, 2).requires_grad_(False)
    data, scripted = rows.to(device), torch.jit.script(copy.deepcopy(layer).to(device))
    dataset, wanted = TensorDataset(rows.to(device)), layer(rows)
    enable()
    assert torch.equal(data[torch.tensor([4, 1])], rows[[4, 1]])
    assert torch.equal(data + torch.ones(2, device="cuda"), rows + 1)
    assert torch.equal(next(iter(DataLoader(dataset, 6)))[0], rows)
    assert torch.allclose(scripted(rows), wanted)


def test_views_follow_what_leaves_a_device(enable, monkeypatch):
    """Lazy tensors have no strides, so without a GPU some host memory counts as a device's."""
    flat = torch.arange(8.0, device="cuda" if HAS_GPU else "cpu")
    weight, tail = nn.Parameter(flat[:6].view(2, 3)), flat[6:]
    with torch.no_grad():
        outdated = weight[0]
        weight *= 1
    column, retained, old = weight[:, 1], weight[1], flat.untyped_storage()
    retained.retain_grad()
    if not HAS_GPU:
        monkeypatch.setattr(
            eviction,
            "is_on_device",
            lambda x: torch._C._has_storage(x) and x.untyped_storage()._cdata == old._cdata,
        )
    enable()
    assert flat.data_ptr() != old.data_ptr()
    flat += 1
    assert (column.tolist(), tail.tolist()) == ([2, 5], [7, 8])
    with torch.no_grad():
        assert (outdated.tolist(), retained.tolist()) == ([1, 2, 3], [4, 5, 6])
    del flat, retained
    (weight.sum() + column.sum()).backward()
    assert weight.grad.tolist() == [[1, 2, 1], [1, 2, 1]]


def test_tensors_that_reach_a_device_past_acc(enable, device):
    def arriving(x):
        with torch._C.DisableTorchFunction():
            return torch.Tensor.to(x, device)

    x, weight = torch.randn(4, 2), torch.randn(2, 2)
    enable(2)
    assert arriving(x).cpu().is_cpu
    layer = nn.Linear(2, 2, bias=False)
    layer.weight = nn.Parameter(arriving(weight))
    assert torch.allclose(layer(arriving(x)), x @ weight.T, atol=1e-5)
    layer.weight.data = arriving(2 * weight)
    assert torch.allclose(layer(x), 2 * x @ weight.T, atol=1e-5)


def test_only_host_memory_goes_to_a_socket(device):
    for where in (device, "meta"):
        with pytest.raises(ValueError, match="not the host's"):
            memory_of(torch.ones(2).to(where))


def test_a_cuda_generator_is_the_hosts(enable):
    def draws(generator):
        order = DataLoader(range(8), 8, shuffle=True, generator=generator.manual_seed(3))
        return torch.randn(2, device="cuda", generator=generator).tolist(), *next(iter(order))

    earlier = torch.Generator()
    enable()
    kind = torch.Generator
    for generator in (kind("cuda"), kind(device="cuda:0"), in_thread(lambda: kind(0))):
        assert draws(generator) == draws(earlier) == draws(pickle.loads(pickle.dumps(generator)))
    assert all(isinstance(x, kind | None) for x in (generator, earlier, None))
    assert not isinstance(3, kind)
    package.disable()
    assert torch.Generator is type(earlier)
    assert reaches_cuda(lambda: kind("cuda"))


class PretendedCudaGenerator(torch.Generator):
    device, offset = torch.device("cuda"), 0

    def manual_seed(self, seed):
        self.offset = 0
        return super().manual_seed(seed)

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset = offset


def test_an_earlier_cuda_generator_repeats_from_its_seed(enable):
    generator = torch.Generator("cuda") if HAS_GPU else PretendedCudaGenerator()
    enable()
    standin = nn.Linear(2, 3)(torch.ones(2)).detach()

    def draws(seed):
        generator.manual_seed(seed)
        made = [torch.randn(3, device="cuda", generator=generator) for _ in range(2)]
        return [x.tolist() for x in (*made, standin.normal_(generator=generator))]

    first = draws(1)
    assert generator.get_offset() > 0
    assert first[0] != first[1] != first[2]
    assert first == draws(1) != draws(2)
