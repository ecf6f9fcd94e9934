#include "Grid.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <bit>

namespace acc::codegen {

namespace {

/// Each task is a thread's turn at a contiguous part of the items, and a row has one worker.
class CpuGrid final : public Grid {
public:
  CpuGrid(ImplicitLocOpBuilder &b, Indexer &indexer, int64_t vectorBytes)
      : Grid(b, indexer), vectorBytes(vectorBytes) {}

  // Narrow floats are computed as f32.
  int64_t lanes(int64_t elementBytes) const override { return vectorBytes / 4; }
  int64_t scatterParts() const override { return 16; }

  SmallVector<Value> begin(const program::Kernel &kernel, size_t pointers) override {
    Type pointer = LLVM::LLVMPointerType::get(b.getContext());
    LLVM::LLVMFuncOp function =
        createFunction(kernel.name, {pointer, b.getI64Type(), b.getI64Type()});
    task = function.getArgument(1);
    tasks = function.getArgument(2);
    return llvm::map_to_vector(
        llvm::seq(static_cast<int32_t>(pointers)), [&](int32_t index) -> Value {
          return LLVM::LoadOp::create(b, pointer,
                                      LLVM::GEPOp::create(b, pointer, pointer,
                                                          function.getArgument(0),
                                                          ArrayRef<LLVM::GEPArg>{index}));
        });
  }

  void launchOverItems(int64_t items, int64_t work) override {
    // Less than this is done sooner than another thread wakes.
    constexpr int64_t leastWork = 16384;
    constexpr int64_t mostTasks = 1024;
    blocks = std::clamp<int64_t>(std::min(items, work / leastWork), 1, mostTasks);
  }
  void launchOverRows(int64_t rows, int64_t vectors, int64_t work, bool carriesColumns) override {
    launchOverItems(rows, work);
  }

  Share share(int64_t count) override {
    auto startOf = [&](Value which) {
      Value scaled = arith::MulIOp::create(b, which, integerLike(b, which, count));
      return resizeInteger(b, arith::DivUIOp::create(b, scaled, tasks), indexer.integerType());
    };
    return {startOf(task), startOf(arith::AddIOp::create(b, task, integerLike(b, task, 1))),
            indexer.constant(1)};
  }
  Share shareOfRow(int64_t count) override {
    return {indexer.constant(0), indexer.constant(count), indexer.constant(1)};
  }
  SmallVector<Slot> slotsInRow(int64_t count) override { return {}; }
  void forEachChosen(Elements &elements, int64_t count, function_ref<Value(const Index &)> isChosen,
                     function_ref<void(const Index &)> visit) override {
    elements.loop(elements.all(count), count,
                  [&](const Index &item) { elements.when(isChosen(item), [&] { visit(item); }); });
  }
  Value acrossRow(Reduction kind, Value value) override { return value; }
  Value leadsRow() override { return {}; }

private:
  int64_t vectorBytes;
  Value task, tasks;
};

/// Neighbouring threads take neighbouring vectors. A row's team is a warp, or a block if the row is
/// long.
class CudaGrid final : public Grid {
public:
  CudaGrid(ImplicitLocOpBuilder &b, Indexer &indexer) : Grid(b, indexer) {}

  int64_t lanes(int64_t elementBytes) const override { return 16 / elementBytes; }
  int64_t scatterParts() const override { return 1024; }

  SmallVector<Value> begin(const program::Kernel &kernel, size_t pointers) override {
    Type pointer = LLVM::LLVMPointerType::get(b.getContext());
    function = createFunction(kernel.name,
                              SmallVector<Type>(kernel.instances > 1 ? 1 : pointers, pointer));
    function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), b.getUnitAttr());
    thread = read<NVVM::ThreadIdXOp>();
    block = read<NVVM::BlockIdXOp>();
    if (kernel.instances == 1)
      return llvm::to_vector_of<Value>(function.getArguments());

    Type set = LLVM::LLVMArrayType::get(pointer, pointers);
    function.setArgAttr(0, LLVM::LLVMDialect::getByValAttrName(),
                        TypeAttr::get(LLVM::LLVMArrayType::get(set, kernel.instances)));
    Value instance = read<NVVM::BlockIdYOp>();
    return llvm::map_to_vector(
        llvm::seq(static_cast<int32_t>(pointers)), [&](int32_t index) -> Value {
          return LLVM::LoadOp::create(b, pointer,
                                      LLVM::GEPOp::create(b, pointer, set, function.getArgument(0),
                                                          ArrayRef<LLVM::GEPArg>{instance, index}));
        });
  }

  void launchOverItems(int64_t items, int64_t work) override {
    launch(items, 1, std::min<int64_t>(256, roundUp(items, warp)));
  }

  void launchOverRows(int64_t rows, int64_t vectors, int64_t work, bool carriesColumns) override {
    // A few vectors a thread keep several loads in flight. Only a row that is too long for
    // registers anyway gets the largest team, whose threads have few.
    int64_t size = roundUp(
        ceilDiv(vectors, carriesColumns ? ceilDiv(vectors, largestTeam / 4) : mostSlots), warp);
    size = vectors > mostSlots * largestTeam ? largestTeam : std::min(size, largestTeam / 2);
    launch(rows, size, size == warp ? 4 * warp : size);
  }

  Share share(int64_t count) override {
    int64_t teams = threads / team;
    Value first = arith::AddIOp::create(b, arith::MulIOp::create(b, block, indexer.constant(teams)),
                                        arith::DivUIOp::create(b, thread, indexer.constant(team)));
    return {first, indexer.constant(count), indexer.constant(blocks * teams)};
  }

  Share shareOfRow(int64_t count) override {
    return {placeIn(team), indexer.constant(count), indexer.constant(team)};
  }

  SmallVector<Slot> slotsInRow(int64_t count) override {
    SmallVector<Slot> found;
    for (int64_t first = 0; first < count && count <= mostSlots * std::min(team, largestTeam / 4);
         first += team) {
      Value vector = arith::AddIOp::create(b, placeIn(team), indexer.constant(first));
      found.push_back(first + team <= count ? Slot{vector, {}} : within(vector, count));
    }
    return found;
  }

  // Each lane tests another item, and only a group with a chosen one is gone through.
  void forEachChosen(Elements &elements, int64_t count, function_ref<Value(const Index &)> isChosen,
                     function_ref<void(const Index &)> visit) override {
    int64_t groups = ceilDiv(count, warp);
    Value lane = placeIn(warp);
    elements.loop(elements.all(groups), groups, [&](const Index &group) {
      Value first = indexer.materialize(group * warp);
      Slot own = within(arith::AddIOp::create(b, first, lane), count);
      Value chosen =
          arith::AndIOp::create(b, isChosen(indexer.atom(own.vector, count)), own.isReal);
      Value all = arith::ConstantIntOp::create(b, -1, 32);
      Value mask =
          NVVM::VoteSyncOp::create(b, b.getI32Type(), all, chosen, NVVM::VoteSyncKind::ballot);
      Share hits{indexer.constant(0),
                 resizeInteger(b, math::CtPopOp::create(b, mask), indexer.integerType()),
                 indexer.constant(1)};
      elements.loop(hits, warp, mask, [&](const Index &, ValueRange left) {
        Value lowest =
            resizeInteger(b, math::CountTrailingZerosOp::create(b, left[0]), indexer.integerType());
        visit(indexer.atom(arith::AddIOp::create(b, first, lowest), count));
        return SmallVector<Value>{
            arith::AndIOp::create(b, left[0], arith::AddIOp::create(b, left[0], all))};
      });
    });
  }

  // Both sides of each exchange combine the same two values, so all threads end with the same bits.
  Value acrossRow(Reduction kind, Value value) override {
    for (int64_t distance = 1; distance < warp; distance *= 2)
      value = combine(b, kind, value, exchange(value, distance));
    if (team == warp)
      return value;
    // The first barrier lets every thread finish reading the last reduction's slots.
    NVVM::Barrier0Op::create(b);
    auto leader = scf::IfOp::create(b, isFirstOf(warp), /*withElseRegion=*/false);
    b.setInsertionPointToStart(leader.thenBlock());
    LLVM::StoreOp::create(b, value,
                          slot(arith::DivUIOp::create(b, thread, indexer.constant(warp))));
    b.setInsertionPointAfter(leader);
    NVVM::Barrier0Op::create(b);
    Value total;
    for (int64_t index = 0; index < team / warp; ++index) {
      Value part = LLVM::LoadOp::create(b, value.getType(), slot(indexer.constant(index)));
      total = total ? combine(b, kind, total, part) : part;
    }
    return total;
  }

  Value leadsRow() override { return isFirstOf(team); }

private:
  static constexpr int64_t warp = 32;
  static constexpr int64_t largestTeam = 1024;
  static constexpr int64_t mostSlots = 4;
  static constexpr unsigned sharedMemory = 3;

  template <typename Register>
  Value read() {
    return resizeInteger(b, Register::create(b, b.getI32Type()), indexer.integerType());
  }

  void launch(int64_t count, int64_t teamSize, int64_t blockSize) {
    // Enough to fill any GPU many times over, and few enough for 32-bit indices.
    constexpr int64_t mostBlocks = 1 << 17;
    team = teamSize;
    threads = std::max(blockSize, warp);
    blocks = std::clamp<int64_t>(ceilDiv(count, threads / team), 1, mostBlocks);
    function->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                      b.getDenseI32ArrayAttr(static_cast<int32_t>(threads)));
  }

  Slot within(Value number, int64_t count) {
    return {arith::MinUIOp::create(b, number, indexer.constant(count - 1)),
            arith::CmpIOp::create(b, arith::CmpIPredicate::ult, number, indexer.constant(count))};
  }

  Value placeIn(int64_t size) { return arith::RemUIOp::create(b, thread, indexer.constant(size)); }
  Value isFirstOf(int64_t size) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, placeIn(size), indexer.constant(0));
  }

  /// The value of the thread whose lane differs by the bit `distance`.
  Value exchange(Value value, int64_t distance) {
    if (value.getType().isF64())
      return arith::BitcastOp::create(
          b, value.getType(),
          exchange(arith::BitcastOp::create(b, b.getI64Type(), value), distance));
    if (value.getType().isInteger(64)) {
      auto half = [&](int64_t shift) -> Value {
        Value by = integerLike(b, value, shift);
        Value bits = resizeInteger(b, arith::ShRUIOp::create(b, value, by), b.getI32Type());
        return arith::ShLIOp::create(
            b, arith::ExtUIOp::create(b, value.getType(), exchange(bits, distance)), by);
      };
      Value low = half(0);
      return arith::OrIOp::create(b, low, half(32));
    }
    auto word = [&](int64_t bits) { return arith::ConstantIntOp::create(b, bits, 32); };
    return NVVM::ShflOp::create(b, value.getType(), word(-1), value, word(distance), word(warp - 1),
                                NVVM::ShflKind::bfly, UnitAttr());
  }

  Value slot(Value index) {
    if (!slots) {
      OpBuilder outside(function);
      slots = LLVM::GlobalOp::create(outside, b.getLoc(),
                                     LLVM::LLVMArrayType::get(b.getI64Type(), largestTeam / warp),
                                     /*isConstant=*/false, LLVM::Linkage::Internal, "warp_totals",
                                     Attribute(), /*alignment=*/8, sharedMemory);
    }
    Value base = LLVM::AddressOfOp::create(b, slots);
    return LLVM::GEPOp::create(b, base.getType(), b.getI64Type(), base, ValueRange{index});
  }

  LLVM::LLVMFuncOp function;
  LLVM::GlobalOp slots;
  Value thread, block;
  int64_t team = 1;
};

} // namespace

std::unique_ptr<Grid> Grid::create(const Target &target, ImplicitLocOpBuilder &b,
                                   Indexer &indexer) {
  if (target.isCuda)
    return std::make_unique<CudaGrid>(b, indexer);
  return std::make_unique<CpuGrid>(b, indexer, target.arch == "x86-64-v4" ? 64 : 32);
}

LLVM::LLVMFuncOp Grid::createFunction(StringRef name, ArrayRef<Type> arguments) {
  auto function = LLVM::LLVMFuncOp::create(
      b, name, LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), arguments));
  b.setInsertionPointToStart(function.addEntryBlock(b));
  b.setInsertionPoint(LLVM::ReturnOp::create(b, ValueRange()));
  return function;
}

} // namespace acc::codegen
