"""Gives a plan's outputs their values: finds or compiles its function, and calls it."""

import dataclasses
import gc
from collections.abc import Callable
from typing import Any

import torch

from acc.errors import AccError
from acc.script.batches import PRODUCTS, find_batches
from acc.script.compiler import Compiler, Function, State
from acc.script.devices import ByMicroBatch, Devices, Fetched, Resident
from acc.script.lowering import Extras, Lowering, Signature
from acc.script.messages import tell
from acc.script.nodes import Node, Role, dense, filling
from acc.script.pins import warn_of_unused
from acc.script.plan import Numbers, Plan, decided_layout
from acc.script.ranks import uninterrupted
from acc.script.scaling import SCRIPTS_SCALERS
from acc.script.settings import Settings


@dataclasses.dataclass(eq=False)
class _Callable:
    function: Function
    signature: Signature
    decomposed: tuple[str, ...]
    """The kinds of library call that it does without."""

    def __post_init__(self) -> None:
        loads = self.signature.loads
        self._loads = [(loads[x.name], x.layout) for x in self.function.state if x.name in loads]

    def fits(self, plan: Plan) -> bool:
        """Whether it takes each tensor in the layout that an earlier function has decided on."""
        return all(decided_layout(plan.nodes[at]) in (None, wanted) for at, wanted in self._loads)


class Runner:
    """The ranks start when they are first needed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = self._chosen = settings
        self.compiler = Compiler(settings)
        self.machine = self.compiler.machine
        self.devices: Devices | None = None
        self.calls = 0
        self._numbers = Numbers()
        self._known: dict[tuple[Any, ...], list[_Callable]] = {}
        self._has_trained = False

    def run(self, plan: Plan, on_arrival: Callable[[], None]) -> None:
        """If it raises, no tensor has changed."""
        constants = self._numbers.constants(plan)
        names = tuple(node.name for node in plan.nodes) if self.settings.shard else ()
        alike = self._known.setdefault((plan.key(), constants, names, bool(SCRIPTS_SCALERS)), [])
        if not (known := next((x for x in alike if x.fits(plan)), None)):
            alike.append(known := self._compile(plan, constants))
        if not self.devices:
            self.devices = Devices(self.settings, self.machine)
        self.devices.wait()
        while refusals := self.devices.load(known.function):
            for kind, severity, notice in refusals:
                if kind in known.decomposed:
                    raise AccError(f"acc-compile has not decomposed {kind}, which the ranks refuse")
                tell(notice, severity, topic=kind)
            kinds = (*known.decomposed, *(refusal.kind for refusal in refusals))
            alike[alike.index(known)] = known = self._compile(plan, constants, kinds)
        feeds = self._feeds(self.devices, plan, known)
        with uninterrupted():
            self._call(self.devices, plan, known, feeds, on_arrival)
        self.calls += 1

    @property
    def is_lost(self) -> bool:
        return self.devices is not None and self.devices.ranks.loss is not None

    def wait(self) -> None:
        if self.devices:
            self.devices.wait()

    def close(self) -> None:
        if self.devices:
            self.devices.ranks.close()

    def vacate(self) -> None:
        """Takes every tensor back to the host, and ends the ranks."""
        with torch._C.DisableTorchFunction():
            for node in gc.get_objects() if self.devices else ():
                if type(node) is Node and isinstance(node.remote, Resident | ByMicroBatch):
                    node.host, node.remote = node.value(), None
        self.close()
        self.devices = None

    @property
    def awaits_choice(self) -> bool:
        return self._chosen.strategy == "auto"

    def choose_for(self, plan: Plan) -> None:
        """Settles `auto`, once and for all. No tensor may be on the ranks."""
        lowering, flags, sites = self._lower(plan, self._numbers.constants(plan))
        chosen = self.compiler.search(lowering.encoded(), flags, sites)
        if chosen["recompute"] == "none" and not self.settings.recompute:
            del chosen["recompute"]  # A later model may ask for checkpoints.
        self._chosen = dataclasses.replace(self.settings, **chosen)
        self.compiler = Compiler(self._chosen)
        self.machine = self.compiler.machine
        self._known.clear()

    def _compile(
        self, plan: Plan, constants: tuple[Any, ...], decomposed: tuple[str, ...] = ()
    ) -> _Callable:
        lowering, flags, sites = self._lower(plan, constants)
        flags += [f"--decompose={kind}" for kind in decomposed]
        if plan.trains:
            self._judge_batch(find_batches(plan).sizes)
            warn_of_unused(self.settings.shard)
        function = self.compiler.function(lowering.encoded(), flags, sites)
        return _Callable(function, lowering.signature, decomposed)

    def _lower(
        self, plan: Plan, constants: tuple[Any, ...]
    ) -> tuple[Lowering, list[str], list[str]]:
        """With the function's own flags, and where the script made each node."""
        settings, batches = self._chosen, find_batches(plan)
        flags = [f"--mixed-precision={self.precision(plan)}"]
        if plan.trains:
            flags += ["--recompute=blocks"] if plan.has_checkpoints else []
            flags += settings.flags("recompute")
            if (count := settings.grad_accum) and count > 1 and not self.settings.grad_accum:
                flags += [f"--script-micro-batches={count}"]
            else:
                flags += settings.flags("grad_accum")
            flags += [f"--batch-size={max(batches.sizes)}"] if batches.sizes else []
        scales_loss = plan.trains and settings.mixed_precision == "fp16" and not SCRIPTS_SCALERS
        extras = Extras(names=bool(settings.shard), loss_scale=scales_loss)
        sites = [x.call.site if x.call and x in plan.computed else x.name for x in plan.nodes]
        return Lowering(plan, constants, batches, extras), flags, sites

    def precision(self, plan: Plan) -> str:
        """Unless a flag decides, products are as narrow as autocast or the model makes them."""
        types = {
            node.call.results[0].dtype
            for node in plan.computed
            if node.call and node.call.op in PRODUCTS
        }
        if torch.float64 in types:
            tell("the ranks compute in float32, also where the script has float64", "warning")
        if self.settings.mixed_precision:
            return self.settings.mixed_precision
        return "bf16" if torch.bfloat16 in types else "fp16" if torch.float16 in types else "no"

    def _judge_batch(self, rows: list[int]) -> None:
        """Only the first, since a short last batch is ordinary."""
        devices = self.machine.mesh.size("dp") * self.machine.mesh.size("fsdp")
        slots = devices * (self._chosen.grad_accum or 1)
        if rows and not self._has_trained and max(rows) < slots:
            tell(
                f"a batch of {max(rows)} is too small to occupy {devices} devices. "
                "The script's batch is the global one, which the devices and --grad-accum divide; "
                f"raise it to at least {slots}",
                "warning",
            )
        self._has_trained |= bool(rows)

    @staticmethod
    def _feeds(devices: Devices, plan: Plan, known: _Callable) -> list[bytearray]:
        nodes, signature = plan.nodes, known.signature
        inputs = {}
        for name, position in signature.inputs.items():
            real = nodes[position].value().to(nodes[position].meta.stored)
            inputs[name] = (
                real.transpose(0, 1) if name in signature.transposed else real
            ).contiguous()
        for name, (position, index) in signature.numbers.items():
            number = nodes[position].numbers[index]
            dtype = torch.float32 if isinstance(number, float) else torch.int64
            inputs[name] = torch.tensor(number, dtype=dtype)
        keys = {name: nodes[position].numbers[-1] for name, position in signature.keys.items()}
        return devices.pack(known.function, inputs, keys)

    @staticmethod
    def _call(
        devices: Devices,
        plan: Plan,
        known: _Callable,
        feeds: list[bytearray],
        on_arrival: Callable[[], None],
    ) -> None:
        layout, signature = known.function.layout, known.signature
        state: dict[str, Resident] = {}
        for wanted in known.function.state:
            if wanted.name in signature.stores:
                output = plan.outputs[signature.stores[wanted.name]]
                shaped = dense(wanted.shape, output.node.meta.dtype)
                resident = Resident(devices, shaped, output.role, wanted)
            else:
                resident = _place(devices, plan.nodes[signature.loads[wanted.name]], wanted)
            resident.is_decided |= wanted.is_decided
            state[wanted.name] = resident

        reply = devices.call(known.function, list(state.values()), feeds, on_arrival)
        for name, index in signature.stores.items():
            node = plan.outputs[index].node
            is_whole = state[name].meta.shape == node.meta.shape
            node.remote = state[name] if is_whole else ByMicroBatch(state[name], node.meta.shape[0])
        for name, offset in layout["results"]:
            if name in signature.results:
                node = plan.outputs[signature.results[name]].node
                node.remote = Fetched(reply, offset, node.meta)
        for output in plan.outputs:
            output.node.role = Role.VALUE if output.is_fetched else output.role
            if old := output.takes:
                output.node.remote, old.remote, old.host = old.remote, None, None
                old.forget_history()


def _place(devices: Devices, source: Node, wanted: State) -> Resident:
    """Sends a tensor to the ranks, or anew if the function wants it otherwise than it is there."""
    old = source.remote if isinstance(source.remote, Resident) else None
    if old and old.serves_as(wanted):
        return old
    resident = Resident(devices, source.meta, old.role if old else source.role, wanted)
    if not old and filling(source) == 0:
        resident.clear()
    else:
        resident.write(old.read() if old else source.value())
    source.remote, source.host = resident, None
    return resident
