#include "Emit.h"
#include "Kernels.h"

#include "acc/IR/Evaluate.h"
#include "acc/IR/Module.h"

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
  return {offsetOf(value), layout.transposed, layout.leading,
          view.shape[0] > 1 ? view.strides[0] : 0};
}

program::Strided stridedOf(Value value) {
  StridedView view = viewOf(value);
  // A dimension of size 1 may have any stride, and libraries like it plausible.
  for (size_t dim = view.shape.size(); dim-- > 0;)
    if (view.shape[dim] == 1)
      view.strides[dim] =
          dim + 1 < view.shape.size() ? view.strides[dim + 1] * view.shape[dim + 1] : 1;
  return {offsetOf(value), {view.strides.begin(), view.strides.end()}};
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
                          .statistics = offsetOf(op.getStatistics()),
                          .dropout = op.getDropout().convertToFloat()};
  if (Value bias = op.getBias()) {
    call.bias = stridedOf(bias);
    for (int dim : {0, 1})
      if (shapeOf(bias)[dim] == 1)
        call.bias->strides[dim] = 0;
  }
  if (op.getDropoutKeys())
    call.dropoutKeys = offsetOf(op.getDropoutKeys());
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
          offsetOf(parts[0]),
          offsetOf(parts[1]),
          offsetOf(parts[2]),
          op.getChannelsLast()};
}

int64_t bytesMoved(Operation *op) {
  if (isa<LoopOp, AwaitOp>(op))
    return 0;
  int64_t bytes = 0;
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
    bytes += bytesOf(value);
  return bytes;
}

class Emitter {
public:
  using Instructions = std::vector<program::Instruction>;

  Emitter(ModuleOp module, DenseMap<Operation *, int64_t> kernelNumbers)
      : module(module), symbols(module), kernelNumbers(std::move(kernelNumbers)) {}

  Instructions run() { return emitBlock(mainFunction(module).front()); }

private:
  /// Nothing, if the memory plan put the value there already.
  static void copy(Instructions &list, Value value, program::Offset to) {
    if (offsetOf(value) != to)
      list.push_back({program::Copy{offsetOf(value), to, bytesOf(value)},
                      sourceName(value.getLoc()), 2 * bytesOf(value)});
  }

  Instructions emitBlock(Block &block) {
    Instructions list;
    for (Operation &op : block)
      emitOp(&op, list);
    // Results first: one may be the old value of a state.
    Operation *end = block.getTerminator();
    for (auto [value, offset] :
         llvm::zip(end->getOperands(), offsetsOf(isa<YieldOp>(end) ? block.getParentOp() : end)))
      copy(list, value, offset);
    for (WriteOp write : block.getOps<WriteOp>())
      copy(list, write.getValue(), offsetsOf(symbols.lookup(write.getState()))[0]);
    return list;
  }

  void emitOp(Operation *op, Instructions &list) {
    auto add = [&](auto action) {
      auto costed = dyn_cast<Costed>(op);
      list.push_back({std::move(action), sourceName(op->getLoc()), bytesMoved(op),
                      costed ? costed.flops() : 0});
    };
    if (isa<FusionOp>(op)) {
      program::Launch launch{kernelNumbers.lookup(op)};
      llvm::append_range(launch.arguments, llvm::map_range(op->getOperands(), offsetOf));
      llvm::append_range(launch.arguments, offsetsOf(op));
      add(std::move(launch));
    } else if (auto matmul = dyn_cast<MatmulOp>(op)) {
      ArrayRef<int64_t> shape = shapeOf(matmul);
      add(program::Matmul{shape[0], shape[1], shape[2], shapeOf(matmul.getLhs())[2],
                          dtypeOf(matmul.getLhs()), dtypeOf(matmul), matricesOf(matmul.getLhs()),
                          matricesOf(matmul.getRhs()), offsetOf(matmul)});
    } else if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
      add(convolutionOf(convolution));
    } else if (auto attention = dyn_cast<AttentionOp>(op)) {
      add(attentionOf(attention, attention.getResult()));
    } else if (auto gradient = dyn_cast<AttentionGradientOp>(op)) {
      program::Attention call = attentionOf(gradient, gradient.getOutput());
      call.gradient = {stridedOf(gradient.getOutputGradient()), offsetOf(gradient.getDq()),
                       offsetOf(gradient.getDk()), offsetOf(gradient.getDv())};
      add(std::move(call));
    } else if (isCollective(op)) {
      add(collectiveOf(op));
    } else if (auto await = dyn_cast<AwaitOp>(op)) {
      add(program::Await{collectiveNumbers.lookup(await.getInput())});
    } else if (auto loop = dyn_cast<LoopOp>(op)) {
      for (auto [init, offset] : llvm::zip(loop.getInits(), offsetsOf(op)))
        copy(list, init, offset);
      add(program::Repeat{static_cast<int64_t>(loop.getCount()), emitBlock(*loop.getBody())});
    } else {
      assert((isa<ReadOp, WriteOp, ScalarOp, ViewOp, YieldOp, arith::ConstantOp, func::ReturnOp>(
                 op)) &&
             "every op that computes is in a fusion or a library call");
    }
  }

  program::Collective collectiveOf(Operation *op) {
    using Kind = program::CollectiveKind;
    Value from = op->getOperand(0);
    Value to = op->getResult(0);
    auto reduction = op->getAttrOfType<ReductionAttr>("kind");
    auto id = static_cast<int64_t>(collectiveNumbers.size());
    collectiveNumbers[to] = id;
    return {isa<AllReduceOp>(op) ? Kind::AllReduce
            : reduction          ? Kind::ReduceScatter
                                 : Kind::AllGather,
            static_cast<program::Reduction>(reduction ? reduction.getValue() : Reduction::Sum),
            axisNumber(module, op->getAttrOfType<StringAttr>("axis")),
            dtypeOf(from),
            std::min(countOf(from), countOf(to)),
            offsetOf(from),
            offsetOf(to),
            id};
  }

  ModuleOp module;
  SymbolTable symbols;
  DenseMap<Operation *, int64_t> kernelNumbers;
  DenseMap<Value, int64_t> collectiveNumbers;
};

} // namespace

LogicalResult emitInstructions(ModuleOp module, const Target &target,
                               const std::filesystem::path &dumpFolder,
                               program::Function &function) {
  FailureOr<KernelTable> table = generateKernels(module, target, dumpFolder);
  if (failed(table))
    return failure();
  function.kernels = std::move(table->kernels);
  function.instructions = Emitter(module, std::move(table->numbers)).run();
  return success();
}

} // namespace acc::codegen
