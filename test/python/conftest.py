import contextlib
import functools
import shlex
import signal

import pytest

from harness import zoo
from harness.tools import EMULATOR, Acc


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    targets = ["cpu", "cuda", "emulated", "pjrt"]
    parser.addoption("--target", choices=targets, default="cpu", help="where programs run")
    parser.addoption("--launch-under", default="", help="a command that wraps acc-launch")


@pytest.fixture(scope="session")
def new_acc(request, tmp_path_factory):
    """Makes tools that work in a folder, and with a cache, of their own."""
    target = request.config.getoption("target")
    wrapper = shlex.split(request.config.getoption("launch_under"))
    return lambda: Acc(tmp_path_factory.mktemp("acc"), target, wrapper)


@pytest.fixture
def acc(new_acc):
    with contextlib.closing(new_acc()) as tools:
        yield tools


@pytest.fixture
def emulated(request, tmp_path):
    if request.config.getoption("target") == "cuda":
        pytest.skip("a real GPU's time is for other tests")
    if not EMULATOR.exists():
        pytest.skip("built without the GPU emulator")
    with contextlib.closing(Acc(tmp_path, "emulated", [])) as tools:
        yield tools


@pytest.fixture
def gpu(request):
    """The real GPU under --target=cuda, and else the emulated one."""
    is_real = request.config.getoption("target") == "cuda"
    return request.getfixturevalue("acc" if is_real else "emulated")


@pytest.fixture
def background(acc):
    """Starts a job, which is ended after the test."""
    from harness.jobs import Job  # Here, so that the other tests run without psutil.

    with contextlib.ExitStack() as jobs:
        yield lambda command, out: jobs.enter_context(contextlib.closing(Job(acc, command, out)))


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The zoo's models by name, each exported once."""
    return functools.cache(lambda name: zoo.export_model(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def mlp(exported):
    return exported("mlp")


@pytest.fixture(scope="session")
def mlp_program(new_acc, mlp):
    return new_acc().compile(mlp.path, strategy="fsdp", devices=2, batch_size=8, optimizer="sgd")


@pytest.fixture
def enable(acc, monkeypatch):
    """acc.enable, which is undone after the test."""
    from harness.script_sessions import enabling

    yield from enabling(acc, monkeypatch)


@pytest.fixture
def planned(acc, monkeypatch):
    """The final IR of each function that `enable` has led to."""
    from harness.script_sessions import planned_functions

    return planned_functions(monkeypatch, acc.folder / "passes")
