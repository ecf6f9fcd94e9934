#include "Emit.h"
#include "Kernels.h"

#include "acc/IR/Evaluate.h"
#include "acc/IR/Fusion.h"
#include "acc/IR/Module.h"
#include "acc/IR/Stages.h"
#include "acc/Program/Binding.h"

namespace acc::codegen {

namespace {

StridedView viewOf(Value value) {
  StridedView view = StridedView::whole(value);
  if (auto strided = value.getDefiningOp<ViewOp>())
    view.strides = Shape(strided.getStrides());
  return view;
}

program::Matrices matricesOf(Value value) {
  StridedView view = viewOf(value);
  MatrixLayout layout = *MatrixLayout::of(view);
  return {addressOf(value), layout.transposed, layout.leading,
          view.shape[0] > 1 ? view.strides[0] : 0};
}

program::Strided stridedOf(Value value) {
  StridedView view = viewOf(value);
  // A dimension of size 1 may have any stride, and libraries like it plausible.
  for (size_t dim = view.shape.size(); dim-- > 0;)
    if (view.shape[dim] == 1)
      view.strides[dim] =
          dim + 1 < view.shape.size() ? view.strides[dim + 1] * view.shape[dim + 1] : 1;
  return {addressOf(value), {view.strides.begin(), view.strides.end()}};
}

template <typename Op>
program::Attention attentionOf(Op op, Value output) {
  ArrayRef<int64_t> q = shapeOf(op.getQ());
  ArrayRef<int64_t> k = shapeOf(op.getK());
  program::Attention call{.batch = q[0],
                          .heads = q[2],
                          .keyHeads = k[2],
                          .queries = q[1],
                          .keys = k[1],
                          .width = q[3],
                          .type = dtypeOf(op.getQ()),
                          .scale = op.getScale().convertToFloat(),
                          .causal = op.getCausal(),
                          .q = stridedOf(op.getQ()),
                          .k = stridedOf(op.getK()),
                          .v = stridedOf(op.getV()),
                          .output = stridedOf(output),
                          .statistics = addressOf(op.getStatistics()),
                          .dropout = op.getDropout().convertToFloat()};
  if (Value bias = op.getBias()) {
    call.bias = stridedOf(bias);
    for (int dim : {0, 1})
      if (shapeOf(bias)[dim] == 1)
        call.bias->strides[dim] = 0;
  }
  if (op.getDropoutKeys())
    call.dropoutKeys = addressOf(op.getDropoutKeys());
  if (ValueRange limits = op.getLimits(); !limits.empty())
    call.limits = {addressOf(limits[0]), addressOf(limits[1]), addressOf(limits[2])};
  return call;
}

program::Convolution convolutionOf(ConvolutionOp op) {
  SmallVector<Value, 3> parts = op.getParts();
  auto sizes = [&](ConvolutionPart part) { return ArrayRef(op.getSizes(part)).vec(); };
  return {static_cast<program::ConvolutionPart>(op.getComputed()),
          dtypeOf(op.getLhs()),
          dtypeOf(op),
          static_cast<int64_t>(op.getGroups()),
          sizes(ConvolutionPart::Input),
          sizes(ConvolutionPart::Filter),
          sizes(ConvolutionPart::Output),
          op.getStrides(),
          op.getDilations(),
          op.getPadding(),
          addressOf(parts[0]),
          addressOf(parts[1]),
          addressOf(parts[2]),
          op.getChannelsLast()};
}

/// Empty if the gradient is dense.
program::Shape stridesOfGradient(Value gradient) {
  std::optional<Spacing> spacing = spacingOf(gradient);
  ArrayRef<int64_t> shape = shapeOf(gradient);
  return spacing ? program::Shape{shape[1] * spacing->pitch, spacing->pitch, shape[3], 1}
                 : program::Shape();
}

program::Matmul matmulOf(MatmulOp op) {
  ArrayRef<int64_t> shape = shapeOf(op);
  auto ifAny = [](Value value) { return value ? std::optional(addressOf(value)) : std::nullopt; };
  std::optional<program::Matmul::Fp8> fp8;
  if (ValueRange scales = op.getScales(); !scales.empty())
    fp8 = {dtypeOf(op.getRhs()), addressOf(scales[0]), addressOf(scales[1])};
  return {shape[0],
          shape[1],
          shape[2],
          shapeOf(op.getLhs())[2],
          dtypeOf(op.getLhs()),
          dtypeOf(op),
          matricesOf(op.getLhs()),
          matricesOf(op.getRhs()),
          addressOf(op),
          ifAny(op.getBias()),
          ifAny(op.getAddend()),
          fp8};
}

program::GroupedMatmul groupedMatmulOf(GroupedMatmulOp op) {
  return {.groups = countOf(op.getStarts()),
          .rows = shapeOf(op.getLhs())[0],
          .k = shapeOf(op.getLhs())[1],
          .n = shapeOf(op).back(),
          .operandType = dtypeOf(op.getLhs()),
          .resultType = dtypeOf(op),
          .sumsRows = op.sumsRows(),
          .transposed = op.getTransposed(),
          .lhs = addressOf(op.getLhs()),
          .rhs = addressOf(op.getRhs()),
          .result = addressOf(op),
          .starts = addressOf(op.getStarts())};
}

class Emitter {
public:
  using Instructions = std::vector<program::Instruction>;

  Emitter(ModuleOp module, const Target &target, DenseMap<Operation *, int64_t> kernelNumbers)
      : module(module), target(target), symbols(module), kernelNumbers(std::move(kernelNumbers)) {}

  void run(program::Function &emitted) {
    func::FuncOp function = mainFunction(module);
    Instructions &list = emitted.instructions;
    Block::iterator rest = function.front().begin();
    if (OperandRange early = earlyResults(function); !early.empty()) {
      for (Value value : early)
        for (Operation *last = value.getDefiningOp(); last && !last->isBeforeInBlock(&*rest);)
          emitOp(&*rest++, list);
      for (auto [index, value] : llvm::enumerate(early))
        copy(list, value, addressOf(returnOf(function), index));
      program::Offset end =
          addressOf(returnOf(function), early.size() - 1).offset + bytesOf(early.back());
      emitted.early = {std::ssize(early), end - emitted.fetch.offset, std::ssize(list)};
    }
    emitRest(function.front(), rest, list);
  }

private:
  /// Nothing, if the memory plan put the value there already.
  static void copy(Instructions &list, Value value, program::Address to) {
    if (addressOf(value) != to)
      list.push_back({program::Copy{addressOf(value), to, bytesOf(value)},
                      sourceName(value.getLoc()), 2 * bytesOf(value)});
  }

  void emitRest(Block &block, Block::iterator first, Instructions &list) {
    for (Operation &op : llvm::make_range(first, block.end()))
      emitOp(&op, list);
    // Results first: one may be the old value of a state.
    Operation *end = block.getTerminator();
    for (OpOperand &result : end->getOpOperands())
      if (!isEarlyResult(result))
        copy(list, result.get(),
             addressOf(isa<YieldOp>(end) ? block.getParentOp() : end, result.getOperandNumber()));
    for (WriteOp write : block.getOps<WriteOp>())
      copy(list, write.getValue(), addressOf(symbols.lookup(write.getState()), 0));
  }

  Instructions emitBlock(Block &block) {
    Instructions list;
    emitRest(block, block.begin(), list);
    return list;
  }

  void emitOp(Operation *op, Instructions &list) {
    auto add = [&](auto action) {
      auto costed = dyn_cast<Costed>(op);
      list.push_back({std::move(action), sourceName(op->getLoc()), bytesMoved(op),
                      costed ? costed.flops() : 0});
      if (auto workspace = op->getAttrOfType<DenseI64ArrayAttr>(attr::workspace))
        list.back().workspace = {workspace[0], workspace[1]};
    };
    if (auto fusion = dyn_cast<FusionOp>(op)) {
      emitLaunch(fusion, list);
    } else if (auto matmul = dyn_cast<MatmulOp>(op)) {
      add(matmulOf(matmul));
    } else if (auto grouped = dyn_cast<GroupedMatmulOp>(op)) {
      add(groupedMatmulOf(grouped));
    } else if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
      add(convolutionOf(convolution));
    } else if (auto attention = dyn_cast<AttentionOp>(op)) {
      add(attentionOf(attention, attention.getResult()));
    } else if (auto gradient = dyn_cast<AttentionGradientOp>(op)) {
      program::Attention call = attentionOf(gradient, gradient.getOutput());
      call.gradient = {stridedOf(gradient.getOutputGradient()),
                       addressOf(gradient.getDq()),
                       addressOf(gradient.getDk()),
                       addressOf(gradient.getDv()),
                       stridesOfGradient(gradient.getDq()),
                       stridesOfGradient(gradient.getDk()),
                       stridesOfGradient(gradient.getDv())};
      add(std::move(call));
    } else if (isCollective(op)) {
      add(collectiveOf(op));
    } else if (isTransfer(op)) {
      llvm::append_range(list, startTransfer(op, list));
    } else if (isHostCopy(op)) {
      add(hostCopyOf(op));
    } else if (auto await = dyn_cast<AwaitOp>(op)) {
      add(program::Await{collectiveNumbers.lookup(await.getInput()),
                         isHostCopy(await.getInput().getDefiningOp())});
    } else if (auto scan = dyn_cast<ScanOp>(op)) {
      emitScan(scan, list);
    } else if (auto loop = dyn_cast<LoopOp>(op)) {
      for (auto [init, result] : llvm::zip(loop.getInits(), loop.getResults()))
        copy(list, init, addressOf(result));
      if (loop->hasAttr(attr::timetable))
        emitTimetable(loop, list);
      else
        add(program::Repeat{static_cast<int64_t>(loop.getCount()), emitBlock(*loop.getBody())});
    } else {
      assert((isa<ReadOp, WriteOp, ScalarOp, ViewOp, AssembleOp, YieldOp, arith::ConstantOp,
                  func::ReturnOp>(op)) &&
             "every op that computes is in a fusion or a library call");
    }
  }

  /// Between turns, the carried values wait in the results.
  void emitScan(ScanOp scan, Instructions &list) {
    program::Repeat repeat{turnsOf(scan)};
    auto copyEntry = [&](Value entry, Value stack, bool toStack) {
      int64_t bytes = bytesOf(entry);
      program::Address first = addressOf(stack) + (scan.getReverse() ? bytesOf(stack) - bytes : 0);
      int64_t stride = scan.getReverse() ? -bytes : bytes;
      repeat.body.push_back({toStack ? program::Copy{addressOf(entry), first, bytes, 0, stride}
                                     : program::Copy{first, addressOf(entry), bytes, stride, 0},
                             sourceName(scan.getLoc()), 2 * bytes});
    };
    for (auto [init, last, carried] :
         llvm::zip(scan.getInits(), scan.getFinals(), scan.getCarried())) {
      copy(list, init, addressOf(last));
      copy(repeat.body, last, addressOf(carried));
    }
    for (auto [entry, sequence] : llvm::zip(scan.getEntries(), scan.getSequences()))
      copyEntry(entry, sequence, /*toStack=*/false);
    for (Operation &op : *scan.getBody())
      emitOp(&op, repeat.body);
    for (auto [output, stack] : llvm::zip(scan.getOutputs(), scan.getStacks()))
      copyEntry(output, stack, /*toStack=*/true);
    for (auto [next, last] : llvm::zip(scan.getNextCarried(), scan.getFinals()))
      copy(repeat.body, next, addressOf(last));
    list.push_back({std::move(repeat), sourceName(scan.getLoc())});
  }

  /// Returns what awaits it.
  Instructions startTransfer(Operation *op, Instructions &list) {
    using Kind = program::CollectiveKind;
    Instructions awaits;
    for (Value value : transferredBy(op)) {
      if (countOf(value) == 0)
        continue;
      int64_t id = collectives++;
      list.push_back({program::Collective{.kind = isa<SendOp>(op) ? Kind::Send : Kind::Receive,
                                          .axis = axisNumber(module, pipelineAxis),
                                          .type = dtypeOf(value),
                                          .count = countOf(value),
                                          .from = addressOf(value),
                                          .to = addressOf(value),
                                          .id = id,
                                          .peer = peerOf(op)},
                      sourceName(op->getLoc()), bytesOf(value)});
      awaits.push_back({program::Await{id}, sourceName(op->getLoc())});
    }
    return awaits;
  }

  /// Any total that the task has not updated in place is copied at its end.
  Instructions emitTask(LoopOp loop, ArrayRef<Operation *> ops) {
    Instructions list;
    for (Operation *op : ops.drop_front())
      emitOp(op, list);
    for (auto [index, total] : llvm::enumerate(loop.getBody()->getTerminator()->getOperands()))
      if (llvm::is_contained(ops, total.getDefiningOp()))
        copy(list, total, addressOf(loop, index));
    return list;
  }

  /// Each task is generated once, and bound to the frames of each micro-batch.
  void emitTimetable(LoopOp loop, Instructions &list) {
    SmallVector<SmallVector<Operation *>> tasks = tasksOf(loop);
    ArrayRef<int64_t> frames = loop->getAttrOfType<DenseI64ArrayAttr>(attr::frames);
    size_t framesInTurn = frames.size() / turnsOf(loop);
    std::map<int64_t, Instructions> generated;
    std::map<TaskRun, Instructions> awaits;
    for (TaskRun entry : timetableOf(loop)) {
      ArrayRef<Operation *> ops = tasks[entry.task];
      Instructions unbound;
      if (!isTransfer(ops.back())) {
        constexpr int64_t bytes = sizeof(int64_t);
        list.push_back({program::Copy{addressOf(ops.front()->getOperand(0)) + entry.turn * bytes,
                                      addressOf(loop, 0), bytes},
                        sourceName(loop.getLoc()), 2 * bytes});
        if (!generated.contains(entry.task))
          generated[entry.task] = emitTask(loop, ops);
        unbound = generated[entry.task];
      } else if (auto started = awaits.extract(entry)) {
        unbound = std::move(started.mapped());
      } else {
        awaits[entry] = startTransfer(ops.back(), unbound);
      }
      llvm::append_range(
          list, program::bindFrames(std::move(unbound),
                                    frames.slice(entry.turn * framesInTurn, framesInTurn)));
    }
  }

  void emitLaunch(FusionOp first, Instructions &list) {
    SmallVector<FusionOp> batch = batchOf(first, target);
    if (batch.empty())
      return;
    program::Launch launch{kernelNumbers.lookup(first)};
    for (FusionOp fusion : batch) {
      for (Value value : llvm::concat<Value>(fusion->getOperands(), fusion->getResults()))
        launch.arguments.push_back(addressOf(value));
    }
    int64_t count = std::ssize(batch);
    list.push_back({std::move(launch), sourceName(first.getLoc()), count * bytesMoved(first),
                    count * first.flops()});
  }

  program::Collective collectiveOf(Operation *op) {
    using Kind = program::CollectiveKind;
    Value from = op->getOperand(0);
    Value to = op->getResult(0);
    auto reduction = op->getAttrOfType<ReductionAttr>("kind");
    int64_t id = collectiveNumbers[to] = collectives++;
    return {isa<AllReduceOp>(op)  ? Kind::AllReduce
            : isa<AllToAllOp>(op) ? Kind::AllToAll
            : reduction           ? Kind::ReduceScatter
                                  : Kind::AllGather,
            static_cast<program::Reduction>(reduction ? reduction.getValue() : Reduction::Sum),
            axisNumber(module, op->getAttrOfType<StringAttr>("axis")),
            dtypeOf(from),
            std::min(countOf(from), countOf(to)),
            addressOf(from),
            addressOf(to),
            id};
  }

  program::HostCopy hostCopyOf(Operation *op) {
    Value value = op->getResult(0);
    int64_t id = collectiveNumbers[value] = collectives++;
    Operation *state = symbols.lookup(op->getAttrOfType<FlatSymbolRefAttr>("state").getValue());
    return {isa<DownloadOp>(op), addressOf(value), addressOf(state, 0), bytesOf(value), id};
  }

  ModuleOp module;
  const Target &target;
  SymbolTable symbols;
  DenseMap<Operation *, int64_t> kernelNumbers;
  DenseMap<Value, int64_t> collectiveNumbers;
  int64_t collectives = 0;
};

} // namespace

LogicalResult emitInstructions(ModuleOp module, const Target &target,
                               const std::filesystem::path &dumpFolder,
                               program::Function &function) {
  FailureOr<KernelTable> table = generateKernels(module, target, dumpFolder);
  if (failed(table))
    return failure();
  function.kernels = std::move(table->kernels);
  Emitter(module, target, std::move(table->numbers)).run(function);
  return success();
}

} // namespace acc::codegen
