"""Gives a plan's outputs their values: finds or compiles its function, and calls it."""

import contextlib
import functools
import gc
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from acc.errors import AccError, CaptureError
from acc.script.client.channel import uninterrupted
from acc.script.client.compiler import Compiler
from acc.script.client.devices import ByMicroBatch, Devices, OutOfMemoryError, Resident
from acc.script.execution import calling
from acc.script.execution.account import Account
from acc.script.execution.functions import Compiled, Functions, RefusedSizing
from acc.script.graph.batches import PRODUCTS, find_batches
from acc.script.graph.lowering import Lowering
from acc.script.graph.mixtures import route
from acc.script.graph.nodes import Node
from acc.script.graph.plan import Numbers, Plan
from acc.script.graph.rolling import Rolled, roll
from acc.script.graph.templates import Sizing
from acc.script.messages import tell
from acc.script.session import SESSION
from acc.script.settings import Settings

_SHARE_FOR_RESIDUALS = 1 / 16
"""Of a device's memory. Padding may double it, and the backward pass needs as much again."""


class Runner:
    """The ranks start when they are first needed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = self._chosen = settings
        self.compiler = Compiler(settings)
        try:
            self.machine = self.compiler.describe(settings)
        except BaseException:
            self.compiler.close()
            raise
        self.devices: Devices | None = None
        self.calls = 0
        self.rows_of_first_step: list[int] | None = []
        """Of each backward pass, until they have been announced."""
        self._micro_batches = 1
        self._numbers = Numbers()
        self._functions = Functions()
        self.account = Account(explains="--explain" in settings.values)
        self._without_strands: set[tuple[int, int]] = set()
        self._has_trained = self._is_observed = False

    def started_devices(self) -> Devices:
        if not self.devices:
            self.devices = Devices(self.settings, self.machine, self.account)
            if self._is_observed:
                self.start_observing()
        return self.devices

    def start_observing(self) -> None:
        self._is_observed = True
        if self.devices:
            self.devices.ask("observe", starts=True)

    def stop_observing(self) -> list[dict[str, Any]]:
        """Each rank's part of a trace, as request::Observe describes it."""
        was_observed, self._is_observed = self._is_observed, False
        if not (was_observed and self.devices) or self.is_lost:
            return []
        return [json.loads(x) for x in self.devices.ask("observe", starts=False)["attachments"]]

    def run(self, plan: Plan, on_arrival: Callable[[], None]) -> None:
        """If it raises, no tensor has changed."""
        try:
            return self._run_as_best(plan, on_arrival)
        except OutOfMemoryError:
            gc.collect()
            if not self.started_devices().unload_all():
                raise
        self._run_as_best(plan, on_arrival)

    def _run_as_best(self, plan: Plan, on_arrival: Callable[[], None]) -> None:
        if routed := route(plan):
            self._run(routed.plan, on_arrival)
            return routed.hand_back()
        if rolled := self._rolled(plan):
            try:
                self._run(rolled.plan, on_arrival)
                return rolled.hand_back()
            except CaptureError as refusal:
                tell(f"each count of these steps is compiled by itself: {refusal}", topic="strands")
                self._without_strands.add((len(plan.nodes), len(plan.outputs)))
        self._run(plan, on_arrival)

    def _rolled(self, plan: Plan) -> Rolled | None:
        """A plan of fixed structure is better left as it is, and is not searched at each call."""
        size = len(plan.nodes), len(plan.outputs)
        if size in self._without_strands or not self._functions.keeps_changing(plan):
            return None
        rolled = roll(plan) if self.precision(plan) == "no" else None
        if not rolled:
            self._without_strands.add(size)
        return rolled

    def _run(self, plan: Plan, on_arrival: Callable[[], None]) -> None:
        if plan.has_gradients and not plan.trains:
            plan.hand_on(self._room_for_residuals())
        constants = self._numbers.constants(plan)
        names = tuple(node.name for node in plan.nodes) if "--shard" in self.settings.values else ()
        compiled, values = self._functions.find(
            plan,
            constants,
            (names, bool(SESSION.scalers)),
            functools.partial(self._load, plan, constants),
        )
        devices = self.started_devices()
        devices.load(compiled.function)  # Again, if the ranks are new.
        inputs = calling.inputs_of(plan, compiled, values)
        devices.make_room_for_call()
        with uninterrupted():
            calling.call(devices, plan, compiled, values, inputs, on_arrival)
        self.calls += 1
        if plan.trains and self.rows_of_first_step is not None:
            self.rows_of_first_step += find_batches(plan).sizes[:1]

    def announce_batch(self) -> None:
        """Once the first step is under way."""
        if rows := self.rows_of_first_step:
            parts = f", in {len(rows)} batches" if len(rows) > 1 else ""
            count = f"{sum(rows)} row{'s' * (sum(rows) > 1)}"
            where = f"{self.machine.devices} device{'s' * (self.machine.devices > 1)}"
            tell(f"a step has {count}{parts}, on {where}", topic="rows")
        self.rows_of_first_step = None

    def _room_for_residuals(self) -> float:
        """In elements. None where a flag asks to save memory, or stages would hold them."""
        values = self._chosen.values
        is_divided = (
            int(values.get("--grad-accum", self._micro_batches)) > 1 or "pp" in self.machine.mesh
        )
        if is_divided or values.get("--recompute", "none") != "none":
            return 0
        return (
            _SHARE_FOR_RESIDUALS
            * self.machine.memory
            * self.machine.data_ranks
            / torch.float32.itemsize
        )

    def _load(
        self, plan: Plan, constants: tuple[Any, ...], sizing: Sizing | None, cause: str
    ) -> Compiled:
        """Compiles it without the kinds of library call that the ranks refuse."""
        decomposed: list[str] = []
        while True:
            with self.account.timing("compiling"), self._may_refuse(sizing):
                compiled = self._compile(plan, constants, sizing, decomposed)
            self.started_devices().wait()  # An earlier call's error is no refusal.
            with self._may_refuse(sizing):
                if not (refusals := self.started_devices().load(compiled.function)):
                    break
            for kind, (severity, notice) in refusals.items():
                if kind in decomposed:
                    raise AccError(f"acc-compile has not decomposed {kind}, which the ranks refuse")
                tell(notice, severity, topic=kind)
            decomposed += refusals
        bounds = sorted(set(sizing.bounds) - {0}) if sizing else []
        self.account.add_function(len(plan.computed), bounds, cause, compiled.function.is_new)
        return compiled

    @contextlib.contextmanager
    def _may_refuse(self, sizing: Sizing | None) -> Iterator[None]:
        try:
            yield
        except AccError as error:
            if not sizing or self.is_lost:
                raise
            raise RefusedSizing(str(error)) from error

    @property
    def is_lost(self) -> bool:
        return self.devices is not None and self.devices.ranks.loss is not None

    def wait(self) -> None:
        if self.devices:
            self.devices.wait()

    def close(self) -> None:
        self.account.close()
        self.compiler.close()
        if self.devices:
            self.devices.ranks.close()

    def vacate(self) -> None:
        """Takes every tensor back to the host, and ends the ranks."""
        if not self.devices:
            return
        with torch._C.DisableTorchFunction():
            self.wait()
            for node in gc.get_objects():
                remote = node.remote if type(node) is Node else None
                resident = remote.resident if isinstance(remote, ByMicroBatch) else remote
                if isinstance(resident, Resident) and resident.devices is self.devices:
                    node.host, node.remote = node.value(), None
        self.devices.ranks.close()
        self.devices = None

    @property
    def awaits_choice(self) -> bool:
        return self._chosen.values.get("--strategy") == "auto"

    def choose_for(self, plan: Plan) -> None:
        """Settles `auto`, once and for all. No tensor may be on the ranks."""
        lowering = self._lower(plan, self._numbers.constants(plan), None)
        flags, self._micro_batches = self.compiler.search(
            lowering.encoded(), _sites(plan), self._settings_for(plan), **self._options_for(plan)
        )
        self._chosen = self.settings.overridden_by(flags)
        self.machine = self.compiler.describe(self._chosen)
        self._functions = Functions()

    def _compile(
        self, plan: Plan, constants: tuple[Any, ...], sizing: Sizing | None, decomposed: list[str]
    ) -> Compiled:
        lowering = self._lower(plan, constants, sizing)
        flags = [f"--strategy={self.machine.strategy}", *(f"--decompose={x}" for x in decomposed)]
        if plan.trains:
            self._judge_batch(find_batches(plan).sizes)
            self._judge_pins()
        function = self.compiler.function(
            lowering.encoded(),
            _sites(plan),
            self._settings_for(plan).plus(flags),
            **self._options_for(plan),
        )
        return Compiled(function, lowering.signature, constants, sizing)

    def _lower(self, plan: Plan, constants: tuple[Any, ...], sizing: Sizing | None) -> Lowering:
        return Lowering(
            plan,
            constants,
            sizing,
            find_batches(plan),
            precision=self.precision(plan),
            is_policy="--mixed-precision" in self.settings.values,
            with_names="--shard" in self.settings.values or self.machine.has_own_compiler,
            with_sites=bool(self.settings.only("--profile", "--report"))
            or self.machine.has_own_compiler,
        )

    def _settings_for(self, plan: Plan) -> Settings:
        flags = [
            f"--{name}={getattr(self.machine, name)}" for name in ("devices", "target", "arch")
        ]
        flags += [f"--mixed-precision={self.precision(plan)}"]
        if not plan.trains:
            return self._chosen.without("--recompute", "--grad-accum", "--report").plus(flags)
        if plan.has_checkpoints and "--recompute" not in self._chosen.values:
            flags += ["--recompute=blocks"]
        if sizes := find_batches(plan).sizes:
            flags += [f"--batch-size={max(*sizes, 1)}"]
        return self._chosen.plus(flags)

    def _options_for(self, plan: Plan) -> dict[str, Any]:
        is_fp16 = self.settings.values.get("--mixed-precision") == "fp16"
        return {
            "micro_batches": self._micro_batches if plan.trains else 1,
            "scales_loss": plan.trains and is_fp16 and not SESSION.scalers,
        }

    def precision(self, plan: Plan) -> str:
        """Unless a flag decides, products are as narrow as autocast or the model makes them."""
        types = {
            node.call.results[0].dtype
            for node in plan.computed
            if node.call and node.call.op in PRODUCTS
        }
        own = "bf16" if torch.bfloat16 in types else "fp16" if torch.float16 in types else "no"
        return self.settings.values.get("--mixed-precision", own)

    def _judge_batch(self, rows: list[int]) -> None:
        """Only the first, since a short last batch is ordinary."""
        devices = self.machine.data_ranks
        slots = devices * int(self.settings.values.get("--grad-accum", self._micro_batches))
        if rows and not self._has_trained and max(rows) < slots:
            tell(
                f"a batch of {max(rows)} is too small to occupy {devices} devices. "
                f"The devices and --grad-accum divide it, so raise it to at least {slots}",
                "warning",
            )
        self._has_trained |= bool(rows)

    def _judge_pins(self) -> None:
        """The compiler sees one function at a time, so it cannot tell that a --shard is idle."""
        for pin in (flag.partition("=")[2] for flag in self.settings.only("--shard")):
            if not any(re.search(pin.rpartition("=")[0], x) for x in SESSION.parameter_names):
                tell(f"--shard '{pin}' matches no parameter of the models called so far", "warning")


def _sites(plan: Plan) -> list[str]:
    return [x.call.site if x.call and x in plan.computed else x.name for x in plan.nodes]
