"""Decides when recorded work runs, and what is kept of it."""

import contextlib
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from acc.errors import AccError
from acc.script.execution.runner import Runner
from acc.script.execution.steplog import StepLog
from acc.script.graph.nodes import SCALE, Node, Role
from acc.script.graph.plan import Plan
from acc.script.graph.scalars import Scalars
from acc.script.integrations.deepspeed import DeepSpeed
from acc.script.integrations.processes import Processes
from acc.script.native import ancestors, collect, list_outputs, pending_cells
from acc.script.session import SESSION
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import with_autograd, without_overrides
from acc.script.tensor.unseen import reveal

if TYPE_CHECKING:
    from acc.script.autograd.backward import BackwardPass
    from acc.script.autograd.tape import Op

SMALL = 1 << 20
"""Outside a model, the host does the ops without gradients on up to this many elements."""
_MANY_FORWARDS, _MANY_OPS = 8, 1000
_FEW_OPS = 4
_SEARCHED_PER_OP = 4
"""How many nodes of history a flush may go through, on average, for each op that it runs."""


def _is_for_host(node: Node) -> bool:
    if not node.pending or not node.call:
        return False
    if node.call.op == "item":
        return _is_for_host(node.inputs[0])
    if not node.call.is_view:
        return node.light
    source = node.inputs[0]
    return source.meta.count <= SMALL or (node.meta.count <= SMALL and not source.pending)


def _leave_to_host(node: Node) -> None:
    """A few exact ops on what is known, as a mask of one expert's tokens is, are worth no call."""
    chain: list[Node] = []
    pending = [node]
    while pending:
        if (x := pending.pop()).pending:
            is_exact = x.call and x.call.function and (x.call.is_view or not x.meta.is_continuous)
            if not is_exact or x.meta.count > SMALL or len(chain) == _FEW_OPS:
                return
            chain.append(x)
            pending += x.inputs
        elif x.meta.count > SMALL:
            return
    for x in chain:
        x.light = True


class Engine:
    # The native module reads slots faster.
    __slots__ = (
        "__dict__", "acquire", "changed", "depth", "dropped", "passes", "release", "updates",
    )  # fmt: skip

    def __init__(self) -> None:
        self._runner: Runner | None = None
        self.log: StepLog | None = None
        self.deepspeed, self.processes, self.scalars = DeepSpeed({}), Processes({}), Scalars()
        self.lock = threading.RLock()
        self.acquire, self.release = self.lock.acquire, self.lock.release
        self.depth = 0
        """How many calls of models and optimizers the script is within."""
        self.updates = 0
        """How many of them are optimizers'."""
        self.has_gradients = False
        """Whether a backward pass or an update is pending."""
        self.has_stepped = False
        self.forwards = 0
        """The calls of models that are pending."""
        self.snapshots: dict[Any, Node] = {}
        """Copies of the ordinary tensors that pending ops read."""
        self.tape: list[weakref.ref[Op]] = []
        """The ops that a backward pass may yet go through."""
        self.passes: set[BackwardPass] = set()
        self.assumptions: list[tuple[Node, Exception]] = []
        """Pending counts of bad values, each with what to raise if there are any."""
        self.out_of_step: set[Cell] = set()
        """Those that have changed since their memory on the host was written."""
        self.changed: list[tuple[weakref.ref[Cell], Node | None]] = []
        """What `Cell.track` has noted since the last flush, each with its node before."""
        self.dropped = 0
        """How many of those have been taken out since the last flush, because they died."""
        self.backlog: list[Node] = []
        """The results of graph/backlog.py since the last flush."""
        self._search_debt = 0
        self._light: list[weakref.ref[Node]] = []
        self._with_history: list[weakref.ref[Node]] = []
        """Computed nodes that a backward pass may have to compute again."""
        self._kept: dict[Node, Role] = {}

    @property
    def runner(self) -> Runner:
        if not self._runner:
            raise AccError("acc is not enabled in this process")
        return self._runner

    @property
    def is_busy(self) -> bool:
        """Whether a read may have to wait for a call."""
        return bool(self._runner and self._runner.devices and self._runner.devices.is_busy)

    @property
    def is_far_behind(self) -> bool:
        """As in a loop that keeps a model's outputs, and never looks at them."""
        return self.forwards >= _MANY_FORWARDS and self._pending_ops >= _MANY_OPS

    @property
    def _pending_ops(self) -> int:
        return len(self.changed) + self.dropped + len(SESSION.deferred.fresh) + len(SESSION.unseen)

    def use(self, runner: Runner | None) -> None:
        self._runner = runner

    @contextlib.contextmanager
    def within(self, is_update: bool) -> Iterator[None]:
        """Around a call of a model or an optimizer. No other thread sees half of an update."""
        self.depth += 1
        self.updates += is_update
        try:
            with self.lock if is_update else contextlib.nullcontext():
                yield
        finally:
            self.depth -= 1
            self.updates -= is_update
        self.write_back()

    def write_back(self) -> None:
        """Before the script can look at memory that it shares with a tensor. An update is whole."""
        if self.out_of_step and not self.updates:
            with self.lock, without_overrides(), with_autograd():
                while self.out_of_step:
                    self.out_of_step.pop().write_back()

    def assume_zero(self, count: Node, violation: Exception) -> None:
        self.assumptions.append((count, violation))
        self.keep(count)

    def keep(self, node: Node, role: Role = Role.VALUE) -> None:
        """Has the next flush compute a node that no tensor holds."""
        self._kept[node] = role

    def pending_cells(self) -> list[Cell]:
        with self.lock:
            reveal()
            collect(SESSION.deferred)
            return pending_cells(self)

    def compute(self, cell: Cell) -> None:
        """Makes `cell.on_host()` possible."""
        with self.lock, without_overrides(), with_autograd():
            node = cell.root.node
            if self.depth:
                _leave_to_host(node)
            if node.pending and not self._settle(node):
                if not _is_for_host(node):
                    self.keep(node, cell.root.role)
                cell.root.track()
                self.flush()
                self._settle(node)

    def flush(self) -> None:
        """Starts one call that computes every pending tensor that the script can still reach."""
        with self.lock, without_overrides(), with_autograd():
            for backward in list(self.passes):
                backward.before_flush()
            assumptions, self.assumptions = self.assumptions, []
            self.clear_backlog()  # Its operands are not to pile up on the ranks.
            for ref in self._light:
                if node := ref():
                    self._settle(node)
            self._search_debt -= _SEARCHED_PER_OP * (1 + self._pending_ops)
            histories = self._histories() if self.has_gradients or self._search_debt <= 0 else None
            cells = self.pending_cells()
            wanted = self._wanted(cells)
            try:
                if wanted:
                    self._run(wanted, histories)
            except (AccError, IndexError):
                self._undo()
                raise
            left = (cell.node for cell in cells if cell.node.remote is None)
            self._light = [weakref.ref(node) for node in left if _is_for_host(node)]
            ends_step = self.has_gradients
            self._start_afresh()
            if wanted and self.runner.devices:
                self.runner.devices.snapshot_if_due(ends_step)
            for count, violation in assumptions:
                if count.value():
                    raise violation

    def clear_backlog(self) -> None:
        if not self.backlog:
            return
        with self.lock, without_overrides(), with_autograd():
            while self.backlog:
                self.backlog.pop(0).value()

    def _start_afresh(self) -> None:
        self.changed, self._kept, self.snapshots = [], {}, {}
        self.has_gradients, self.forwards, self.dropped = False, 0, 0

    def _undo(self) -> None:
        """Drops work that cannot run, so that a notebook can go on with the weights it had."""
        SESSION.deferred.catch_up()  # That needs the nodes' history.
        for ref, before in reversed(self.changed):
            if (cell := ref()) and cell.node.pending:
                if before:
                    cell.replace(before)
                else:
                    cell.node.forget_history()
        if self.log:
            self.log.drop_unfinished()
        self._start_afresh()

    def wait(self) -> None:
        with self.lock, without_overrides(), with_autograd():
            self.runner.wait()
            self._on_arrival()

    def synchronize(self) -> None:
        self.flush()
        self.wait()

    def _on_arrival(self) -> None:
        if self.log:
            self.log.write_finished(self.runner)

    def _wanted(self, cells: list[Cell]) -> dict[Node, Role]:
        wanted = {node: role for node, role in self._kept.items() if node.pending}
        for_host = []
        for cell in cells:
            node = cell.node
            if node.call is SCALE:
                gradient, factor = node.inputs
                wanted.setdefault(gradient, Role.MOMENT)
                wanted.setdefault(factor, Role.VALUE)
            elif cell.role is Role.VALUE and _is_for_host(node):
                for_host.append(node)
            elif wanted.get(node, Role.VALUE) is Role.VALUE:
                wanted[node] = cell.role
        for node in ancestors(for_host, _is_for_host):
            node.shared = True  # The host will still read it.
            if not _is_for_host(node):
                wanted.setdefault(node, node.role)
        return {node: role for node, role in wanted.items() if node.pending}

    def _run(self, wanted: dict[Node, Role], histories: set[Node] | None) -> None:
        """Without the histories, each node keeps its own."""
        if histories is None and any(x.replaces for x in wanted):
            histories = self._histories()
        plan = self._plan(wanted, histories or set())
        if self.runner.awaits_choice and plan.trains:
            self.runner.vacate()
            plan = self._plan(wanted, histories or set())
            self.runner.choose_for(plan)
        self._remember_kinds(wanted)
        self.runner.run(plan, self._on_arrival)
        if self.has_stepped:
            self.runner.announce_batch()
        earlier: list[weakref.ref[Node]] = []
        if histories is not None:
            earlier, self._with_history = self._with_history, []
        for node in (*wanted, *filter(None, (ref() for ref in earlier))):
            node.replaces = None
            if node.differentiable and (histories is None or node in histories):
                self._with_history.append(weakref.ref(node))
            else:
                node.forget_history()

    def _remember_kinds(self, nodes: Iterable[Node]) -> None:
        if self.processes.library and (count := self.processes.count) > 1:
            for node in nodes:
                self.scalars.remember(node, count)

    @staticmethod
    def _plan(wanted: dict[Node, Role], histories: set[Node]) -> Plan:
        plan = Plan(wanted)
        plan.outputs = list_outputs(plan, wanted, histories)
        return plan

    def _histories(self) -> set[Node]:
        """What a backward pass that may yet come would read.

        An episode with a read in each of its steps would take quadratic time if every flush asked.
        """
        ops = [op for ref in self.tape if (op := ref()) and op.results]
        for op in ops if not self.passes else ():
            if op.follows_spent():
                op.release()
        self.tape = [weakref.ref(op) for op in ops if op.results]
        roots = [*SESSION.deferred.prune(), *(x for op in ops for x in op.results)]
        self._search_debt = len(found := ancestors(roots))
        return found

    def _settle(self, node: Node) -> bool:
        """Computes a light node on the host, if all that it needs from the ranks has a place."""
        if not node.pending:
            return True
        needed = ancestors([node], _is_for_host)
        steps = sorted(filter(_is_for_host, needed), key=lambda x: x.serial)
        if sum(x.pending for x in needed) > len(steps):
            return False
        values: dict[Node, Any] = {}
        for step in steps:
            assert step.call
            operands = [values[x] if x in values else x.value() for x in step.inputs]
            values[step] = step.call.on_host(operands, step.numbers)
        self._remember_kinds([node])
        node.host = values[node]
        node.replaces = None
        if node.differentiable:
            self._with_history.append(weakref.ref(node))
        else:
            node.forget_history()
        return True
