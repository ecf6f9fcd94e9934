"""Gives a plan's outputs their values: finds or compiles its function, and calls it."""

import dataclasses
import gc
import re
from collections.abc import Callable
from typing import Any

import torch

from acc.errors import AccError
from acc.script.client.channel import uninterrupted
from acc.script.client.compiler import Compiler, Function
from acc.script.client.devices import ByMicroBatch, Devices, Fetched, Resident
from acc.script.graph.batches import PRODUCTS, find_batches
from acc.script.graph.lowering import Lowering, Signature
from acc.script.graph.nodes import Node, Role, as_pairs, filling
from acc.script.graph.plan import Numbers, Plan, decided_layout
from acc.script.messages import tell
from acc.script.session import SESSION
from acc.script.settings import Settings

MOST_FUNCTIONS = 256
"""Beyond that many, the one that was called longest ago is unloaded. It stays in the cache."""


@dataclasses.dataclass(eq=False)
class _Callable:
    function: Function
    signature: Signature
    decomposed: tuple[str, ...]
    """The kinds of library call that it does without."""
    last_call: int = 0

    def __post_init__(self) -> None:
        loads = self.signature.loads
        self._loads = [(loads[x.name], x.layout) for x in self.function.slots if x.name in loads]

    def fits(self, plan: Plan) -> bool:
        """Whether it takes each tensor in the layout that an earlier function has decided on."""
        return all(decided_layout(plan.nodes[at]) in (None, wanted) for at, wanted in self._loads)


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
        self._micro_batches = 1
        self._numbers = Numbers()
        self._known: dict[tuple[Any, ...], list[_Callable]] = {}
        self._has_trained = False

    def started_devices(self) -> Devices:
        self.devices = self.devices or Devices(self.settings, self.machine)
        return self.devices

    def run(self, plan: Plan, on_arrival: Callable[[], None]) -> None:
        """If it raises, no tensor has changed."""
        constants = self._numbers.constants(plan)
        names = tuple(node.name for node in plan.nodes) if "--shard" in self.settings.values else ()
        key = plan.key(), constants, names, bool(SESSION.scalers)
        if not (known := next((x for x in self._known.get(key, ()) if x.fits(plan)), None)):
            known = self._compile(plan, constants)
            self._forget_oldest()
            self._known.setdefault(key, []).append(known)
        devices = self.started_devices()
        while refusals := devices.load(known.function):
            for kind, (severity, notice) in refusals.items():
                if kind in known.decomposed:
                    raise AccError(f"acc-compile has not decomposed {kind}, which the ranks refuse")
                tell(notice, severity, topic=kind)
            alike, kinds = self._known[key], (*known.decomposed, *refusals)
            alike[alike.index(known)] = known = self._compile(plan, constants, kinds)
        inputs = _inputs(plan, known)
        devices.make_room_for_call()
        with uninterrupted():
            _call(devices, plan, known, inputs, on_arrival)
        self.calls = known.last_call = self.calls + 1

    def _forget_oldest(self) -> None:
        functions = [(x, key) for key, alike in self._known.items() for x in alike]
        if len(functions) >= MOST_FUNCTIONS:
            oldest, key = min(functions, key=lambda pair: pair[0].last_call)
            self._known[key].remove(oldest)
            if not self._known[key]:
                del self._known[key]

    @property
    def is_lost(self) -> bool:
        return self.devices is not None and self.devices.ranks.loss is not None

    def wait(self) -> None:
        if self.devices:
            self.devices.wait()

    def close(self) -> None:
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
                if type(node) is Node and isinstance(node.remote, Resident | ByMicroBatch):
                    node.host, node.remote = node.value(), None
        self.devices.ranks.close()
        self.devices = None

    @property
    def awaits_choice(self) -> bool:
        return self._chosen.values.get("--strategy") == "auto"

    def choose_for(self, plan: Plan) -> None:
        """Settles `auto`, once and for all. No tensor may be on the ranks."""
        lowering = self._lower(plan, self._numbers.constants(plan))
        flags, self._micro_batches = self.compiler.search(
            lowering.encoded(), _sites(plan), self._settings_for(plan), **self._options_for(plan)
        )
        self._chosen = self.settings.overridden_by(flags)
        self.machine = self.compiler.describe(self._chosen)
        self._known.clear()

    def _compile(
        self, plan: Plan, constants: tuple[Any, ...], decomposed: tuple[str, ...] = ()
    ) -> _Callable:
        lowering = self._lower(plan, constants)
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
        return _Callable(function, lowering.signature, decomposed)

    def _lower(self, plan: Plan, constants: tuple[Any, ...]) -> Lowering:
        return Lowering(
            plan,
            constants,
            find_batches(plan),
            precision=self.precision(plan),
            is_policy="--mixed-precision" in self.settings.values,
            with_names="--shard" in self.settings.values,
            with_sites=bool(self.settings.only("--profile", "--report")),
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
                "The script's batch is the global one, which the devices and --grad-accum divide; "
                f"raise it to at least {slots}",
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


def _inputs(plan: Plan, known: _Callable) -> list[torch.Tensor]:
    nodes, signature = plan.nodes, known.signature
    inputs = {}
    for name, position in signature.inputs.items():
        real = as_pairs(nodes[position].value()).to(nodes[position].meta.stored)
        inputs[name] = (real.transpose(0, 1) if name in signature.transposed else real).contiguous()
    for name, (position, index) in signature.numbers.items():
        number = nodes[position].numbers[index]
        dtype = torch.float64 if isinstance(number, float) else torch.int64
        inputs[name] = torch.tensor(number, dtype=dtype)
    return [inputs[name] for name in known.function.inputs]


def _call(
    devices: Devices,
    plan: Plan,
    known: _Callable,
    inputs: list[torch.Tensor],
    on_arrival: Callable[[], None],
) -> None:
    function, signature = known.function, known.signature
    tensors: list[Resident | None] = []
    for number, slot in enumerate(function.slots):
        if slot.name in signature.loads:
            tensors.append(
                _place(devices, plan.nodes[signature.loads[slot.name]], function, number)
            )
        elif slot.name in signature.stores:
            tensors.append(Resident(devices, slot, plan.outputs[signature.stores[slot.name]].role))
        else:  # The ranks' own, such as the loss scale.
            tensors.append(None)
    keys = {name: plan.nodes[position].numbers[-1] for name, position in signature.keys.items()}
    call = devices.call(function, tensors, inputs, keys, on_arrival)

    for slot, resident in zip(function.slots, tensors, strict=True):
        if resident:
            resident.slot = slot
            resident.is_decided |= slot.is_decided
        if resident and slot.name in signature.stores:
            node = plan.outputs[signature.stores[slot.name]].node
            is_whole = tuple(slot.shape) == tuple(node.meta.stored_shape)
            node.remote = resident if is_whole else ByMicroBatch(resident, node.meta.shape[0])
    for index, name in enumerate(function.results):
        if name in signature.results:
            node = plan.outputs[signature.results[name]].node
            node.remote = Fetched(call, index, node.meta)
    for output in plan.outputs:
        output.node.role = Role.VALUE if output.is_fetched else output.role
        if old := output.takes:
            output.node.remote, old.remote, old.host = old.remote, None, None
            old.forget_history()


def _place(devices: Devices, source: Node, function: Function, slot: int) -> Resident:
    """Sends a tensor to the ranks, unless it is there."""
    if not isinstance(resident := source.remote, Resident):
        elements = None if filling(source) == 0 else source.value()
        resident = source.remote = devices.write(function, slot, source.role, elements)
        source.host = None
    return resident
