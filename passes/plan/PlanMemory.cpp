#include "Frames.h"
#include "Peak.h"
#include "Workspace.h"

#include "acc/IR/Derived.h"
#include "acc/IR/Fusion.h"
#include "acc/IR/Offload.h"
#include "acc/IR/Stages.h"

#include <deque>
#include <map>
#include <numeric>

namespace acc {

#define GEN_PASS_DEF_PLANMEMORY
#include "acc/Passes/Passes.h.inc"

namespace {

constexpr int64_t alignment = program::tensorAlignment;

struct Buffer {
  int64_t bytes = 0;
  /// The first and last time it is in use. Both are included.
  int64_t first = 0, last = 0;
  /// Set from the start for state, inputs and results.
  std::optional<int64_t> offset;
  /// Whether an op may take it over once it is dead.
  bool temporary = false;
  /// Or, this buffer is part of another.
  Buffer *host = nullptr;
  Operation *reader = nullptr;
  Space space = Space::Arena;
  /// In Space::State and Space::Frame.
  int64_t number = 0;

  Buffer *root() { return host ? host->root() : this; }
};

/// The value whose memory `value` is a view of, or a part of.
Value ownerOf(Value value) {
  while (isa_and_nonnull<ViewOp, AwaitOp, DownloadOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  if (Value invariant = ScanOp::invariantFor(value))
    return ownerOf(invariant);
  AssembleOp whole = AssembleOp::of(value);
  return whole ? whole : value;
}

int64_t offsetInOwner(Value value) {
  int64_t size = byteSize(elementTypeOf(value));
  if (isa_and_nonnull<AwaitOp, DownloadOp>(value.getDefiningOp()))
    return offsetInOwner(value.getDefiningOp()->getOperand(0));
  if (Value invariant = ScanOp::invariantFor(value))
    return offsetInOwner(invariant);
  if (auto view = value.getDefiningOp<ViewOp>())
    return offsetInOwner(view.getInput()) + static_cast<int64_t>(view.getOffset()) * size;
  AssembleOp whole = AssembleOp::of(value);
  return whole ? whole.getOffsetOf(value) * size : 0;
}

/// Of its memory, under any name.
bool hasOneReader(Value value) {
  for (; isa_and_nonnull<ViewOp, AwaitOp>(value.getDefiningOp());
       value = value.getDefiningOp()->getOperand(0))
    if (!value.hasOneUse())
      return false;
  return ownerOf(value).hasOneUse();
}

/// Whether the op may store a result over an operand.
bool worksInPlace(OpOperand &operand, OpResult result) {
  if (offsetInOwner(operand.get()) != 0)
    return false;
  if (auto matmul = dyn_cast<MatmulOp>(result.getOwner()))
    return operand.getOperandNumber() >= 2 && operand.get() == matmul.getAddend();
  auto fusion = dyn_cast<FusionOp>(result.getOwner());
  return fusion && canOverwrite(fusion, operand.getOperandNumber(), result.getResultNumber());
}

/// Lays out the function's memory: its local state, constants, the feed, the fetch, and then
/// temporaries, which share memory when their lifetimes do not meet.
class Planner {
public:
  explicit Planner(ModuleOp module) : module(module), function(mainFunction(module)), b(module) {}

  /// For a function whose temporaries are another compiler's to place.
  void placeInterface() {
    number(function.front());
    llvm::erase_if(ops, [](Operation *op) { return !isa<ScalarOp>(op); });
    reserveFixed();
    record();
  }

  void run(bool hasWorkspaces) {
    number(function.front());
    reserveFixed();
    for (Operation *op : ops)
      addBuffers(op);
    for (LoopOp loop : pipelinedLoops())
      holdSentValues(loop);
    for (Operation *op : ops)
      writeInPlace(op);
    for (Operation *op : ops)
      reuseDyingInputs(op);
    for (LoopOp loop : pipelinedLoops())
      formFrames(loop);
    for (Operation *op : ops)
      if (auto call = dyn_cast<LibraryCall>(op); call && hasWorkspaces)
        workspaces[op] =
            &buffers.emplace_back(Buffer{workspaceBytesOf(call), times[op], times[op]});
    placeTemporaries();
    record();
  }

  /// The bytes of the temporaries at each op. Follows `run`.
  Dims usage() {
    Dims bytes(2 * ops.size() + 2);
    for (Buffer *buffer : placed) {
      bytes[buffer->first] += buffer->bytes;
      bytes[buffer->last + 1] -= buffer->bytes;
    }
    std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
    return llvm::map_to_vector(ops, [&](Operation *op) { return bytes[times[op]]; });
  }

  /// The op at which the temporaries take the most.
  Operation *peak() {
    Dims bytes = usage();
    return ops[llvm::max_element(bytes) - bytes.begin()];
  }

  /// What the temporaries hold at an op.
  SmallVector<Value> aliveAt(Operation *chosen) {
    int64_t peak = times[chosen];
    llvm::MapVector<Buffer *, Value> latest;
    DenseSet<Buffer *> temporaries(llvm::from_range, placed);
    for (Operation *op : ops)
      for (Value result : op->getResults())
        if (Buffer *own = bufferFor(result), *root = own->root();
            temporaries.contains(root) && times[op] <= peak && peak <= root->last)
          latest[root] = ownerOf(result);
    SmallVector<Value> alive(llvm::make_second_range(latest));
    for (const auto &[loop, own] : frames)
      if (own.room->first <= peak && peak <= own.room->last)
        llvm::append_range(alive, heldInFrames(cast<LoopOp>(loop), own));
    return alive;
  }

private:
  /// The frames of a loop, which share one buffer.
  struct Frames {
    Buffer *room = nullptr;
    FramePlan plan;
  };

  /// When the frames take the most.
  SmallVector<Value> heldInFrames(LoopOp loop, const Frames &own) {
    llvm::MapVector<Buffer *, Value> held;
    for (Operation &op : *loop.getBody())
      for (Value result : op.getResults())
        if (Buffer *root = bufferFor(result)->root(); root->space == Space::Frame)
          held.try_emplace(root, ownerOf(result));
    SmallVector<Value> values;
    for (auto [buffer, value] : held)
      values.append(own.plan.countsAtPeak[buffer->number], value);
    return values;
  }

  /// Times go in twos, so that there is one just after each op. The kernels of a batch share
  /// theirs.
  void number(Block &block) {
    for (Operation &op : block) {
      auto fusion = dyn_cast<FusionOp>(op);
      times[&op] = fusion && fusion.getBatched() ? times.lookup(ops.back()) : 2 * std::ssize(ops);
      ops.push_back(&op);
      if (Block *body = repeatedBody(&op))
        number(*body);
    }
  }

  static int64_t reserve(int64_t &end, int64_t bytes) {
    return std::exchange(end, end + roundUp(std::max<int64_t>(bytes, 1), alignment));
  }

  Buffer *fixed(int64_t bytes) {
    return &buffers.emplace_back(Buffer{bytes, 0, 0, reserve(top, bytes)});
  }

  Attribute regionFrom(int64_t start) { return b.getDenseI64ArrayAttr({start, top - start}); }

  void reserveState() {
    int64_t shared = 0;
    int64_t sharedBytes = 0;
    for (StateOp state : module.getOps<StateOp>()) {
      RankedTensorType type = localType(state);
      Buffer &buffer =
          buffers.emplace_back(Buffer{type.getNumElements() * byteSize(type.getElementType())});
      if (isLocal(state)) {
        buffer.space = isOffloaded(state) ? Space::Host : Space::Arena;
        buffer.offset = reserve(isOffloaded(state) ? hostTop : top, buffer.bytes);
      } else {
        buffer.space = Space::State;
        buffer.number = shared++;
        buffer.offset = 0;
        if (!isOffloaded(state))
          reserve(sharedBytes, buffer.bytes);
      }
      stateBuffers[state.getSymName()] = &buffer;
      state->setAttr(attr::addresses, b.getArrayAttr(addressOf(&buffer)));
    }
    arena.set("state", b.getI64IntegerAttr(sharedBytes));
  }

  void reserveFixed() {
    reserveState();
    for (Operation *op : ops) {
      if (auto read = dyn_cast<ReadOp>(op))
        bufferOf[read] = stateBuffers[read.getState()];
      else if (isa<arith::ConstantOp>(op))
        bufferOf[op->getResult(0)] = fixed(bytesOf(op->getResult(0)));
    }
    int64_t feed = top;
    for (BlockArgument input : function.getArguments()) {
      Buffer *buffer = fixed(bytesOf(input));
      bufferOf[input] = buffer;
      function.setArgAttr(input.getArgNumber(), attr::addresses, addressesOf(input));
    }
    for (Operation *op : ops)
      if (isa<ScalarOp>(op))
        bufferOf[op->getResult(0)] = fixed(bytesOf(op->getResult(0)));
    arena.set("feed", regionFrom(feed));
    int64_t fetch = top;
    for (Value result : returnOf(function).getOperands())
      resultBuffers.push_back(fixed(bytesOf(result)));
    arena.set("fetch", regionFrom(fetch));
  }

  Buffer *bufferFor(Value value) { return bufferOf.lookup(ownerOf(value)); }

  /// When an op is done with an operand.
  int64_t releaseTime(Operation *op, Value operand) {
    // A write that is not in place is a copy at the end.
    if (isa<WriteOp>(op))
      op = returnOf(function);
    if (isCollective(op))
      op = *op->user_begin();
    // A total that is not in place is copied at the end of its own task.
    if (isa<YieldOp>(op) && op->getParentOp()->hasAttr(attr::timetable) &&
        operand.getDefiningOp() && operand.getParentBlock() == op->getBlock())
      for (op = operand.getDefiningOp(); !isa<TaskOp, YieldOp>(op->getNextNode());)
        op = op->getNextNode();
    // The next iteration needs a value from outside the loop again.
    while (op->getBlock() != ownerOf(operand).getParentBlock() && repeatedBody(op->getParentOp()))
      if (op = op->getParentOp(); op->getBlock() == ownerOf(operand).getParentBlock())
        return timeAfter(op);
    return isa<ScanOp>(op) ? timeAfter(op) : times[op];
  }

  int64_t timeAfter(Operation *loop) { return times[repeatedBody(loop)->getTerminator()] + 1; }

  void addBuffers(Operation *op) {
    for (Value operand : op->getOperands()) {
      Buffer *buffer = bufferFor(operand);
      // What two kernels of a batch read, neither may overwrite.
      Operation *previous = std::exchange(buffer->reader, op);
      bool isShared = previous && previous != op && times[previous] == times[op];
      buffer->last =
          std::max({buffer->last, releaseTime(op, operand), times[op] + (isShared ? 1 : 0)});
    }
    auto add = [&](Value value, int64_t last, bool temporary) {
      Value owner = ownerOf(value);
      if (!bufferOf.contains(owner))
        bufferOf[owner] =
            &buffers.emplace_back(Buffer{bytesOf(owner), times[op], last, std::nullopt, temporary});
    };
    // Each turn starts by copying its carried values and its entries into place.
    if (auto scan = dyn_cast<ScanOp>(op)) {
      for (Value result : op->getResults())
        add(result, timeAfter(op), true);
      for (Value argument : llvm::concat<Value>(scan.getCarried(), scan.getEntries()))
        add(argument, times[op], false);
      return;
    }
    auto loop = dyn_cast<LoopOp>(op);
    for (OpResult result : op->getResults()) {
      add(result, times[loop ? loop.getBody()->getTerminator() : op], true);
      // A carried value lies where the loop's result does, but has uses of its own.
      if (loop) {
        Value carried = loop.getBody()->getArgument(result.getResultNumber());
        add(carried, times[op], false);
        bufferOf[carried]->host = bufferOf[result];
      }
    }
  }

  static void merge(Buffer *guest, Buffer *host) {
    guest->host = host = host->root();
    host->first = std::min(host->first, guest->first);
    host->last = std::max(host->last, guest->last);
  }

  /// Whether `value` can be computed straight into `old`, because nothing needs that afterwards.
  bool canReplace(Value value, Buffer *old) {
    auto result = cast<OpResult>(ownerOf(value));
    Operation *op = result.getOwner();
    int64_t time = isa<AssembleOp>(op) ? bufferFor(value)->first : times[op];
    if (old->last != time)
      return old->last < time;
    auto reads = [&](OpOperand &input) { return bufferFor(input.get()) == old; };
    return llvm::any_of(op->getOpOperands(), reads) &&
           llvm::all_of(op->getOpOperands(), [&](OpOperand &input) {
             return !reads(input) || worksInPlace(input, result);
           });
  }

  /// A temporary that holds exactly `value` and has no other place yet.
  Buffer *movable(Value value, Operation *user) {
    Buffer *buffer = bufferFor(value);
    return buffer->temporary && !buffer->host && buffer->bytes == bytesOf(value) &&
                   ownerOf(value).getParentBlock() == user->getBlock()
               ? buffer
               : nullptr;
  }

  /// Lets ops produce new state, results and carried values where those belong.
  void writeInPlace(Operation *op) {
    for (OpOperand &use : op->getOpOperands()) {
      Buffer *buffer = movable(use.get(), op);
      unsigned index = use.getOperandNumber();
      if (auto scan = dyn_cast<ScanOp>(op->getParentOp()); scan && isa<YieldOp>(op)) {
        if (buffer && index < scan.getInits().size())
          merge(buffer, bufferOf[scan.getResult(index)]);
        continue;
      }
      Buffer *destination = nullptr;
      if (auto write = dyn_cast<WriteOp>(op))
        destination = stateBuffers[write.getState()];
      else if (isa<YieldOp>(op))
        destination = bufferOf[op->getBlock()->getArgument(index)];
      else if (isa<func::ReturnOp>(op))
        destination = resultBuffers[index];
      if (buffer && destination && canReplace(use.get(), destination))
        buffer->host = destination;
      else if (buffer && isa<LoopOp>(op) && use.get().hasOneUse() && buffer->last == times[op])
        merge(buffer, bufferOf[op->getResult(index)]);
    }
  }

  void reuseDyingInputs(Operation *op) {
    if (!isa<FusionOp, MatmulOp, AllReduceOp>(op))
      return;
    for (Value result : op->getResults()) {
      if (AssembleOp::of(result))
        continue;
      for (Value input : op->getOperands()) {
        Buffer *buffer = bufferOf[result];
        Buffer *old = bufferFor(input)->root();
        bool dies = old->temporary && old->last == releaseTime(op, input) &&
                    ownerOf(input).getParentBlock() == op->getBlock() && !isa<BlockArgument>(input);
        bool fits = isa<AllReduceOp>(op) ? offsetInOwner(input) == 0 && hasOneReader(input)
                                         : canReplace(result, bufferFor(input));
        if (!buffer->host && dies && fits)
          merge(buffer, old);
      }
    }
  }

  SmallVector<LoopOp> pipelinedLoops() {
    return llvm::filter_to_vector(function.getOps<LoopOp>(),
                                  [](LoopOp loop) { return loop->hasAttr(attr::timetable); });
  }

  /// A send goes on while later tasks run, so they may not take over its memory.
  void holdSentValues(LoopOp loop) {
    for (SendOp send : loop.getOps<SendOp>())
      for (Value value : send.getValues())
        bufferFor(value)->temporary = false;
  }

  /// What one task leaves for others is there once for each micro-batch that is under way.
  void formFrames(LoopOp loop) {
    Dims starts;
    DenseMap<Buffer *, Dims> senders;
    for (const SmallVector<Operation *> &task : tasksOf(loop)) {
      if (auto send = dyn_cast<SendOp>(task.back()))
        for (Value value : send.getValues())
          senders[bufferFor(value)->root()].push_back(std::ssize(starts));
      starts.push_back(times[task.front()]);
    }
    auto taskAt = [&](int64_t time) {
      return llvm::upper_bound(starts, time) - starts.begin() - 1;
    };

    SmallVector<FrameKind> kinds;
    for (Buffer &buffer : buffers) {
      if (buffer.offset || buffer.host || buffer.first <= times[loop] ||
          buffer.first >= timeAfter(loop))
        continue;
      FrameKind frame{taskAt(buffer.first), senders.lookup(&buffer)};
      frame.readers.push_back(taskAt(buffer.last));
      // What a receive gives is written while other tasks run.
      bool isReceived = isa<ReceiveOp>(ops[buffer.first / 2]);
      if (frame.writer == frame.readers.back() && !isReceived)
        continue;
      auto *kind = llvm::find_if(kinds, [&](const FrameKind &other) {
        return other.writer == frame.writer && other.readers == frame.readers;
      });
      kind = kind == kinds.end() ? &kinds.emplace_back(frame) : kind;
      buffer.space = Space::Frame;
      buffer.number = kind - kinds.begin();
      buffer.offset = std::exchange(kind->bytes, kind->bytes + roundUp(buffer.bytes, alignment));
    }
    FramePlan plan = planFrames(kinds, timetableOf(loop), turnsOf(loop));
    frames[loop] = {&buffers.emplace_back(Buffer{plan.bytes, times[loop], timeAfter(loop)}),
                    std::move(plan)};
  }

  /// Largest first, each in the lowest gap among the buffers that live at the same time.
  void placeTemporaries() {
    std::multimap<int64_t, Buffer *, std::greater<>> pending;
    for (Buffer &buffer : buffers)
      if (!buffer.offset && !buffer.host)
        pending.emplace(buffer.bytes, &buffer);
    int64_t base = top;
    for (Buffer *buffer : llvm::make_second_range(pending)) {
      int64_t bytes = roundUp(std::max<int64_t>(buffer->bytes, 1), alignment);
      int64_t offset = base;
      for (Buffer *other : placed) {
        if (*other->offset >= offset + bytes)
          break;
        if (other->first <= buffer->last && buffer->first <= other->last)
          offset = std::max(offset, *other->offset + other->bytes);
      }
      buffer->offset = offset;
      buffer->bytes = bytes;
      placed.insert(
          llvm::partition_point(placed, [&](Buffer *other) { return *other->offset < offset; }),
          buffer);
      top = std::max(top, offset + bytes);
    }
  }

  Attribute addressOf(Buffer *buffer, int64_t within = 0) {
    return AddressAttr::get(b.getContext(), buffer->space, buffer->number,
                            *buffer->offset + within);
  }

  ArrayAttr addressesOf(ValueRange values) {
    return b.getArrayAttr(llvm::map_to_vector(values, [&](Value value) {
      return addressOf(bufferFor(value)->root(), offsetInOwner(value));
    }));
  }

  void record() {
    for (Operation *op : ops) {
      if (auto scan = dyn_cast<ScanOp>(op))
        op->setAttr(attr::bodyAddresses, addressesOf(scan.getBody()->getArguments()));
      if (op->getNumResults() > 0)
        op->setAttr(attr::addresses, addressesOf(op->getResults()));
    }
    returnOf(function)->setAttr(
        attr::addresses, b.getArrayAttr(llvm::map_to_vector(
                             resultBuffers, [&](Buffer *buffer) { return addressOf(buffer); })));
    for (auto [call, buffer] : workspaces)
      call->setAttr(attr::workspace, b.getDenseI64ArrayAttr({*buffer->offset, buffer->bytes}));
    if (Buffer *workspace = workspaces.empty() ? nullptr : workspaces.lookup(peak()))
      arena.set("workspace", b.getI64IntegerAttr(workspace->bytes));
    for (auto &[loop, own] : frames) {
      for (int64_t &offset : own.plan.offsets)
        offset += *own.room->offset;
      loop->setAttr(attr::frames, b.getDenseI64ArrayAttr(own.plan.offsets));
    }
    arena.set("bytes", b.getI64IntegerAttr(top));
    arena.set("host", b.getI64IntegerAttr(hostTop));
    module->setAttr(attr::arena, arena.getDictionary(b.getContext()));
  }

  ModuleOp module;
  func::FuncOp function;
  OpBuilder b;
  SmallVector<Operation *> ops;
  DenseMap<Operation *, int64_t> times;
  std::deque<Buffer> buffers;
  DenseMap<Value, Buffer *> bufferOf;
  DenseMap<StringRef, Buffer *> stateBuffers;
  SmallVector<Buffer *> resultBuffers;
  DenseMap<Operation *, Frames> frames;
  DenseMap<Operation *, Buffer *> workspaces;
  NamedAttrList arena;
  /// The temporaries, by offset.
  std::vector<Buffer *> placed;
  int64_t top = 0, hostTop = 0;
};

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    Planner planner(module);
    if (!placesTemporaries)
      return planner.placeInterface();
    planner.run(hasWorkspaces);
    if (listsPeak)
      module->setAttr(attr::peak,
                      describePeak(mainFunction(module), planner.aliveAt(planner.peak())));
    if (listsUsage)
      module->setAttr(attr::usage, DenseI64ArrayAttr::get(&getContext(), planner.usage()));
  }
};

} // namespace
} // namespace acc
