"""Wherever Ctrl-C finds a script, the script sees it, and can then go on training."""

import inspect
import signal
import sys
from pathlib import Path

import pytest
import torch

import acc as package
from harness.script_sessions import Trainee

SOURCES = str(Path(package.__file__).parent)


def watching_calls(action, on_call):
    """Gives `on_call` the place of each call from or to a function of acc's, as it begins."""

    def profile(frame, event, _):
        # A generator that is closed seems to be called, though none of its code runs.
        if event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            caller = frame.f_back
            if any(x.f_code.co_filename.startswith(SOURCES) for x in (frame, caller)):
                on_call((frame.f_code, caller.f_code, caller.f_lineno))

    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(None)


def interrupt_at(place, action):
    """Returns whether the action got there."""
    sent = []

    def on_call(reached):
        if reached == place and not sent:
            sent.append(place)
            signal.raise_signal(signal.SIGINT)

    try:
        watching_calls(action, on_call)
    except KeyboardInterrupt:
        torch.set_grad_enabled(True)  # An interrupted no_grad leaves it off, also without acc.
        return True
    assert not sent, f"Ctrl-C was lost at {place}"
    return False


def test_ctrl_c_at_any_call_of_a_step(enable):
    enable(2, "fsdp")
    trainee = Trainee()
    trainee.optimizer.param_groups[0]["lr"] = 1e-3
    places = {}
    trainee.step()
    trainee.step()
    watching_calls(trainee.step, places.setdefault)

    interrupted = 0
    for place in places:
        interrupted += interrupt_at(place, trainee.step)
        trainee.optimizer.zero_grad()
        w1, b1, w2, b2 = (torch.tensor(x.tolist()) for x in trainee.model.parameters())
        scores = torch.tanh(trainee.x @ w1.T + b1) @ w2.T + b2
        wanted = torch.nn.functional.cross_entropy(scores, trainee.labels).item()
        assert trainee.step() == pytest.approx(wanted, rel=1e-4), place
    assert interrupted > 0.9 * len(places) > 100
