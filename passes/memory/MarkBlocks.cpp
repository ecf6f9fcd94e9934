#include "../Rewriting.h"

#include "acc/IR/Blocks.h"

#include <cmath>
#include <set>

namespace acc {

#define GEN_PASS_DEF_MARKBLOCKS
#include "acc/Passes/Passes.h.inc"

namespace {

/// A neck is no wider than the gaps between this many products on one side of it.
constexpr size_t neckReach = 12;
constexpr size_t mostPiecesInBlock = 6;

/// The floats that depend on both the data and a weight.
DenseSet<Value> findActivations(func::FuncOp function) {
  SymbolTable symbols(function->getParentOp());
  DenseSet<Value> ofData(llvm::from_range, function.getArguments());
  DenseSet<Value> ofWeights;
  DenseSet<Value> activations;
  for (Operation &op : function.front()) {
    if (auto read = dyn_cast<ReadOp>(op))
      (holdsWeights(symbols.lookup<StateOp>(read.getState())) ? ofWeights : ofData).insert(read);
    for (DenseSet<Value> *found : {&ofData, &ofWeights})
      if (llvm::any_of(op.getOperands(), [&](Value x) { return found->contains(x); }))
        found->insert_range(op.getResults());
    for (Value result : op.getResults())
      if (isFloat(result) && ofData.contains(result) && ofWeights.contains(result))
        activations.insert(result);
  }
  return activations;
}

/// A place between two ops, and the activations that cross it.
struct Cut {
  /// Of the op that follows.
  size_t position = 0;
  /// Those that are much smaller than the largest are not counted.
  int64_t tensors = 0;
  int64_t bytes = 0;
};

/// One before each op.
std::vector<Cut> measureCuts(func::FuncOp function, ArrayRef<Operation *> ops) {
  constexpr int64_t muchSmaller = 16;
  DenseSet<Value> activations = findActivations(function);
  std::vector<Cut> cuts(ops.size());
  DenseSet<Value> needed;
  std::multiset<int64_t> alive;
  for (size_t position = ops.size(); position-- > 0;) {
    Operation *op = ops[position];
    for (Value result : op->getResults())
      if (needed.contains(result))
        alive.erase(alive.find(bytesOf(result)));
    // What the function gives out stays alive whatever the cuts are.
    if (op->getNumResults() > 0)
      for (Value operand : op->getOperands())
        if (activations.contains(operand) && needed.insert(operand).second)
          alive.insert(bytesOf(operand));
    Cut &cut = cuts[position] = {position};
    for (int64_t bytes : llvm::reverse(alive)) {
      if (muchSmaller * bytes <= *alive.rbegin())
        break;
      ++cut.tensors;
      cut.bytes += bytes;
    }
  }
  return cuts;
}

/// The ops from one neck of the forward pass to the next.
struct Piece {
  size_t start = 0;
  /// The kinds and types of its products.
  SmallVector<const void *> form;
  int64_t products = 0;
};

std::vector<Piece> cutAtNecks(ArrayRef<Operation *> ops, ArrayRef<Cut> cuts) {
  auto products = llvm::filter_to_vector(llvm::seq(ops.size()),
                                         [&](size_t position) { return isProduct(ops[position]); });
  // The narrowest cut before each product. The first leaves the embeddings out of the block.
  SmallVector<Cut> gaps;
  for (auto [number, position] : llvm::enumerate(products)) {
    ArrayRef<Cut> gap =
        cuts.take_front(position + 1).drop_front(number ? products[number - 1] + 1 : 0);
    gaps.push_back(
        number == 0 ? *llvm::find_if(llvm::reverse(gap), [](Cut cut) { return cut.tensors <= 1; })
                    : *llvm::min_element(gap, [](Cut a, Cut b) {
                        return std::pair(a.tensors, a.bytes) < std::pair(b.tensors, b.bytes);
                      }));
  }

  std::vector<Piece> pieces;
  for (auto [number, gap] : llvm::enumerate(gaps)) {
    auto isNoWiderThan = [&](ArrayRef<Cut> others) {
      return others.size() == neckReach &&
             llvm::all_of(others, [&](Cut other) { return gap.tensors <= other.tensors; });
    };
    if (gap.tensors <= 1 || isNoWiderThan(ArrayRef(gaps).take_front(number).take_back(neckReach)) ||
        isNoWiderThan(ArrayRef(gaps).drop_front(number + 1).take_front(neckReach)))
      pieces.push_back({gap.position});
    Operation *op = ops[products[number]];
    pieces.back().form.append(
        {op->getName().getAsOpaquePointer(), op->getResult(0).getType().getAsOpaquePointer()});
    ++pieces.back().products;
  }
  return pieces;
}

bool areAlike(ArrayRef<Piece> some, ArrayRef<Piece> others) {
  return llvm::equal(some, others, [](const Piece &a, const Piece &b) { return a.form == b.form; });
}

/// Where each block starts, and then where the model's head does.
std::vector<size_t> groupPieces(ArrayRef<Piece> pieces) {
  std::vector<size_t> starts;
  ArrayRef<Piece> previous;
  for (ArrayRef<Piece> rest = pieces.drop_back(); !rest.empty();) {
    // A block of one layer would keep all it has, so a plain chain goes in about equal stretches.
    size_t chain = rest.take_while([](const Piece &piece) { return piece.products == 1; }).size();
    if (chain > 1) {
      auto length = static_cast<size_t>(std::ceil(std::sqrt(chain)));
      for (size_t first = 0; first < chain; first += length)
        starts.push_back(rest[first].start);
      rest = rest.drop_front(chain);
      continue;
    }
    size_t period = 1;
    for (size_t length = mostPiecesInBlock; length > 0; --length)
      if (2 * length <= rest.size() &&
          areAlike(rest.take_front(length), rest.slice(length, length)))
        period = length;
    if (!previous.empty() && areAlike(previous, rest.take_front(previous.size())))
      period = previous.size();
    starts.push_back(rest.front().start);
    previous = period > 1 ? rest.take_front(period) : ArrayRef<Piece>();
    rest = rest.drop_front(period);
  }
  starts.push_back(pieces.back().start);
  return starts;
}

struct MarkBlocks : impl::MarkBlocksBase<MarkBlocks> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    auto ops = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
    std::vector<Piece> pieces = cutAtNecks(ops, measureCuts(function, ops));
    if (pieces.empty())
      return;
    std::vector<size_t> starts = groupPieces(pieces);
    for (auto [position, op] : llvm::enumerate(ops)) {
      int64_t block = position < starts.front() ? beforeBlocks
                      : position >= starts.back()
                          ? afterBlocks
                          : llvm::upper_bound(starts, position) - starts.begin() - 1;
      op->setLoc(inBlock(op->getLoc(), block));
    }
  }
};

} // namespace
} // namespace acc
