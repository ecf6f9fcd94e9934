#include "Kernels.h"

#include "acc/IR/Evaluate.h"
#include "acc/IR/Module.h"

namespace acc {

namespace {

program::DType dtypeOf(Type element) {
  using program::DType;
  if (element.isInteger())
    return element.isInteger(1) ? DType::Bool : element.isInteger(32) ? DType::I32 : DType::I64;
  return element.isF32() ? DType::F32 : element.isBF16() ? DType::BF16 : DType::F16;
}

program::DType dtypeOf(Value value) { return dtypeOf(elementTypeOf(value)); }

ArrayRef<int64_t> offsetsOf(Operation *op) {
  return op->getAttrOfType<DenseI64ArrayAttr>(attr::offsets).asArrayRef();
}

program::Offset offsetOf(Value value) {
  if (auto result = dyn_cast<OpResult>(value))
    return offsetsOf(result.getOwner())[result.getResultNumber()];
  unsigned number = cast<BlockArgument>(value).getArgNumber();
  Operation *owner = value.getParentBlock()->getParentOp();
  if (auto function = dyn_cast<func::FuncOp>(owner))
    return function.getArgAttrOfType<DenseI64ArrayAttr>(number, attr::offsets)[0];
  return offsetsOf(owner)[number];
}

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
  return {static_cast<program::ConvolutionPart>(op.getComputed()),
          dtypeOf(op.getLhs()),
          dtypeOf(op),
          static_cast<int64_t>(op.getGroups()),
          shapeOf(parts[0]),
          shapeOf(parts[1]),
          shapeOf(parts[2]),
          op.getStrides(),
          op.getDilations(),
          op.getPadding(),
          offsetOf(parts[0]),
          offsetOf(parts[1]),
          offsetOf(parts[2])};
}

int64_t axisNumber(ModuleOp module, StringRef name) {
  SmallVector<AxisAttr> mesh = meshOf(module);
  return llvm::find_if(mesh, [&](AxisAttr axis) { return axis.getName() == name; }) - mesh.begin();
}

std::vector<program::Split> splitsOf(ModuleOp module, ArrayAttr splits) {
  std::vector<program::Split> result;
  for (SplitAttr split : splitsIn(splits))
    result.push_back({axisNumber(module, split.getAxis()), split.getDim(), split.getTile()});
  return result;
}

std::vector<std::string> stringsOf(ArrayAttr strings) {
  std::vector<std::string> result;
  if (strings)
    for (StringRef string : strings.getAsValueRange<StringAttr>())
      result.push_back(string.str());
  return result;
}

std::string stringOf(Attribute string) { return string ? cast<StringAttr>(string).str() : ""; }

class Emitter {
public:
  Emitter(ModuleOp module, codegen::KernelTable table)
      : module(module), function(mainFunction(module)), symbols(module),
        kernelNumbers(std::move(table.numbers)) {
    emitted.kernels = std::move(table.kernels);
  }

  program::Function run() {
    describeArena();
    describeBatch();
    describeInputs();
    describeResults();
    emitted.instructions = emitBlock(function.front());
    return std::move(emitted);
  }

private:
  using Instructions = std::vector<program::Instruction>;

  void describeArena() {
    auto arena = module->getAttrOfType<DictionaryAttr>(attr::arena);
    auto region = [&](StringRef name) {
      auto pair = arena.getAs<DenseI64ArrayAttr>(name);
      return program::Region{pair[0], pair[1]};
    };
    emitted.arenaBytes = arena.getAs<IntegerAttr>("bytes").getInt();
    emitted.feed = region("feed");
    emitted.fetch = region("fetch");
    for (ScalarOp scalar : function.getOps<ScalarOp>())
      emitted.scalars.push_back({scalar.getName().str(), dtypeOf(scalar), offsetOf(scalar)});
    for (auto constant : function.getOps<arith::ConstantOp>()) {
      std::string bytes = rawBytesOf(cast<DenseElementsAttr>(constant.getValue()));
      emitted.constants.push_back({offsetOf(constant), {bytes.begin(), bytes.end()}});
    }
  }

  /// How many of an input's first dimensions count rows.
  int64_t batchDims() const {
    return !hasBatch(function) ? 0 : emitted.batch.microBatches > 1 ? 2 : 1;
  }

  void describeBatch() {
    program::BatchLayout &batch = emitted.batch;
    batch.whyNoBatch = stringOf(function->getAttr(attr::whyNoBatch));
    if (!hasBatch(function))
      return;
    batch.whyNoShortBatch = stringOf(function->getAttr(attr::whyNoShortBatch));
    batch.rows = integerAttr(function, attr::rows, 1);
    batch.microBatches = integerAttr(function, attr::microBatches, 1);
    batch.microRows = integerAttr(function, attr::microRows, batch.rows);
    batch.localRows = shapeOf(function.getArgument(0))[batchDims() - 1];
    batch.splits = splitsOf(module, function.getArgAttrOfType<ArrayAttr>(0, attr::splits));
    for (program::Split &split : batch.splits)
      split.dim = 0;
  }

  void describeInputs() {
    for (BlockArgument argument : function.getArguments()) {
      DictionaryAttr about = function.getArgAttrDict(argument.getArgNumber());
      program::Input input{
          inputName(argument).str(), dtypeOf(argument), shapeOf(argument).drop_front(batchDims()),
          stringsOf(about.getAs<ArrayAttr>(attr::dims)), stringOf(about.get(attr::fallback))};
      input.offset = offsetOf(argument);
      input.dimNames.insert(input.dimNames.begin(), input.rowShape.size() - input.dimNames.size(),
                            "");
      if (auto ranges = about.getAs<ArrayAttr>(attr::ranges))
        for (auto range : ranges.getAsRange<DictionaryAttr>())
          input.ranges.push_back(rangeOf(range));
      emitted.inputs.push_back(std::move(input));
    }
  }

  void describeResults() {
    for (auto [result, offset] : llvm::zip(namedResults(function), offsetsOf(returnOf(function)))) {
      if (!result.perRow) {
        emitted.results.push_back({result.name, dtypeOf(result.value), offset});
        continue;
      }
      program::Shape shape = shapeOf(result.value);
      if (*result.perRow)
        shape[0] = shape[0] / emitted.batch.localRows * emitted.batch.rows;
      emitted.outputs.push_back(
          {result.name, dtypeOf(result.value), shape, *result.perRow, offset});
    }
  }

  static program::IndexRange rangeOf(DictionaryAttr range) {
    auto ignored = range.getAs<IntegerAttr>("ignored");
    return {range.getAs<IntegerAttr>("least").getInt(), range.getAs<IntegerAttr>("limit").getInt(),
            ignored ? std::optional(ignored.getInt()) : std::nullopt,
            range.getAs<StringAttr>("subject").str()};
  }

  /// Nothing, if the memory plan put the value there already.
  static void copy(Instructions &list, Value value, program::Offset to) {
    if (offsetOf(value) != to)
      list.push_back(
          {program::Copy{offsetOf(value), to, bytesOf(value)}, sourceName(value.getLoc())});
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
    auto add = [&](auto action) { list.push_back({std::move(action), sourceName(op->getLoc())}); };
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
  func::FuncOp function;
  SymbolTable symbols;
  DenseMap<Operation *, int64_t> kernelNumbers;
  DenseMap<Value, int64_t> collectiveNumbers;
  program::Function emitted;
};

} // namespace

std::vector<program::MeshAxis> emitMesh(ModuleOp module) {
  std::vector<program::MeshAxis> mesh;
  for (AxisAttr axis : meshOf(module))
    mesh.push_back({axis.getName().str(), axis.getSize()});
  return mesh;
}

std::vector<program::State> emitState(ModuleOp module) {
  std::vector<program::State> all;
  for (StateOp op : module.getOps<StateOp>()) {
    bool isMoment = op.getKind() == StateKind::Moment;
    program::State &state = all.emplace_back();
    state.name = op.getSymName();
    state.aliases = stringsOf(op.getAliasesAttr());
    state.type = dtypeOf(op.getType().getElementType());
    state.shape = op.getType().getShape();
    state.splits = splitsOf(module, op.getSplitsAttr());
    state.offset = offsetsOf(op)[0];
    state.init = isMoment ? program::Init::Zeros : program::Init::Weights;
    state.saved = !isMoment && op.getKind() != StateKind::Constant;
  }
  return all;
}

FailureOr<program::Function> emitFunction(ModuleOp module, const Target &target,
                                          const std::filesystem::path &dumpFolder) {
  FailureOr<codegen::KernelTable> kernels = codegen::generateKernels(module, target, dumpFolder);
  if (failed(kernels))
    return failure();
  return Emitter(module, std::move(*kernels)).run();
}

} // namespace acc
