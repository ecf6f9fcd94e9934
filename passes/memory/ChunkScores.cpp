#include "../Rewriting.h"
#include "../fuse/Order.h"

namespace acc {

#define GEN_PASS_DEF_CHUNKSCORES
#include "acc/Passes/Passes.h.inc"

namespace {

/// A product of queries and keys, and the tensors of that size that are made from it.
class Scores {
public:
  /// The queries are the first operand's.
  static std::optional<Scores> of(DotOp product, int64_t shortest) {
    FactorRule rule = product.factors();
    auto longestOwn = [&](unsigned side) {
      std::optional<int64_t> found;
      for (auto [dim, factor] : llvm::enumerate(rule.results[0]))
        if (!llvm::is_contained(rule.operands[1 - side], factor) &&
            shapeOf(product)[dim] >= shortest)
          found = dim;
      return found;
    };
    std::optional<int64_t> queries = longestOwn(0), keys = longestOwn(1);
    // A weight would be a matrix.
    if (!queries || !keys || std::min(rankOf(product.getLhs()), rankOf(product.getRhs())) < 3 ||
        4 * countOf(product.getLhs()) > countOf(product))
      return std::nullopt;
    return Scores(product, *queries, *keys);
  }

  bool isSquare(Value value) const {
    return llvm::count(shapeOf(value), queries) > 0 &&
           llvm::count(shapeOf(value), keys) > (queries == keys ? 1 : 0);
  }

  /// The ops that reduce those tensors to something smaller: first those of the forward pass, and
  /// then, after other products, those of the backward pass.
  SmallVector<SmallVector<Operation *>> readers() {
    SmallVector<SmallVector<Operation *>> groups(1);
    DenseSet<Value> squares{product};
    bool readsOnlyHere = true;
    product->getBlock()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      bool reads = llvm::any_of(op->getOperands(), [&](Value x) { return squares.contains(x); });
      bool makesSquare = op->getNumResults() == 1 && isSquare(op->getResult(0));
      readsOnlyHere &= !reads || (op->getNumResults() == 1 && factorsOf(op));
      if (reads && makesSquare) {
        squares.insert(op->getResult(0));
      } else if (reads) {
        if (!groups.back().empty() && groups.back().back()->getBlock() != op->getBlock())
          groups.emplace_back();
        groups.back().push_back(op);
      } else if (isProduct(op) && !makesSquare && !groups.back().empty()) {
        groups.emplace_back();
      }
    });
    llvm::erase_if(groups, [&](const auto &group) { return group.empty() || !readsOnlyHere; });
    return groups;
  }

  DotOp product;
  int64_t queryDim, queries, keys;

private:
  Scores(DotOp product, int64_t queryDim, int64_t keyDim)
      : product(product), queryDim(queryDim), queries(shapeOf(product)[queryDim]),
        keys(shapeOf(product)[keyDim]) {}
};

/// Computes a group of readers in a loop over chunks of queries.
class Chunker {
public:
  Chunker(const Scores &scores, ArrayRef<Operation *> readers)
      : scores(scores), readers(llvm::from_range, readers), b(readers.back()) {
    queryDims[DotOp(scores.product)] = scores.queryDim;
  }

  /// Whether each query's part of every op can be computed by itself.
  bool canDivide() {
    return llvm::all_of(readers, [&](Operation *op) { return follow(op->getResult(0)); });
  }

  void run(int64_t height) {
    SmallVector<Value> totals{b.integer(0)};
    for (Operation *op : readers) {
      Value result = op->getResult(0);
      totals.push_back(isa<ScatterOp>(op) ? op->getOperand(0)
                                          : b.full(shapeOf(result), wideFloatOf(result), 0));
    }
    auto loop = LoopOp::create(b, ValueRange(totals).getTypes(), scores.queries / height, totals);
    Block *body = b.createBlock(&loop.getRegion(), {}, loop.getResultTypes(),
                                SmallVector<Location>(totals.size(), b.getLoc()));
    Expr turn = b(body->getArgument(0));
    totals =
        addChunk(turn * static_cast<double>(height), height, body->getArguments().drop_front());
    totals.insert(totals.begin(), turn + 1.0);
    YieldOp::create(b, totals);

    b.setInsertionPointAfter(loop);
    totals = llvm::to_vector_of<Value>(loop.getResults().drop_front());
    if (int64_t rest = scores.queries % height)
      totals = addChunk(b.integer(scores.queries - rest), rest, totals);
    for (auto [op, total] : llvm::zip(readers, totals))
      op->getResult(0).replaceAllUsesWith(b.convert(total, elementTypeOf(op->getResult(0))));
  }

private:
  /// Finds where the queries lie in a value, if it is made from the scores in this group.
  bool follow(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || !visited.insert(op).second || op == scores.product)
      return true;
    bool isSmall = !scores.isSquare(value) && !readers.contains(op);
    if (isSmall && (isProduct(op) || op->getBlock() != readers.front()->getBlock() ||
                    op->isBeforeInBlock(readers.front())))
      return true;
    if (!llvm::all_of(op->getOperands(), [&](Value x) { return follow(x); }))
      return false;

    std::optional<FactorRule> rule = factorsOf(op);
    llvm::SmallSetVector<int64_t, 2> factors;
    for (OpOperand &use : op->getOpOperands())
      if (auto known = queryDims.find(use.get()); known != queryDims.end())
        factors.insert(rule && known->second
                           ? rule->operands[use.getOperandNumber()][*known->second]
                           : FactorRule::none);
    if (factors.empty())
      return true;
    if (factors.size() > 1 || factors[0] == FactorRule::none || op->getNumResults() != 1 ||
        rule->factors[factors[0]].size != scores.queries || isCollective(op) ||
        rule->factors[factors[0]].reduction.value_or(Reduction::Sum) != Reduction::Sum ||
        (readers.contains(op) && !isFloat(value)))
      return false;
    queryFactors[op] = factors[0];
    queryDims[value] = dimOfFactor(rule->results[0], factors[0]);
    return true;
  }

  SmallVector<Value> addChunk(Value first, int64_t height, ValueRange totals) {
    places = b.iota(height, 0) + first;
    chunks.clear();
    SmallVector<Value> sums;
    for (auto [op, total] : llvm::zip(readers, totals)) {
      std::optional<int64_t> dim = queryDims.lookup(op->getResult(0));
      Value part = b.convert(chunkOf(op->getResult(0), dim), elementTypeOf(total));
      Dims dims = dimRange(0, rankOf(total));
      if (dim)
        dims[*dim] = -1;
      sums.push_back(dim ? b.make<ScatterOp>(total, part,
                                             Value(b.broadcast(places, shapeOf(part), *dim)), dims)
                         : b.add(total, part));
    }
    return sums;
  }

  /// The current queries' part of a value. A mask or a bias is made in that size too.
  Value chunkOf(Value value, std::optional<int64_t> dim) {
    Operation *op = value.getDefiningOp();
    bool isOwn = queryFactors.contains(op);
    if (!dim && !isOwn)
      return value;
    if (Value known = chunks.lookup({value, dim.value_or(-1)}))
      return known;
    std::optional<FactorRule> rule = op && op->getNumResults() == 1 ? factorsOf(op) : std::nullopt;
    int64_t factor = isOwn ? queryFactors[op] : rule ? rule->results[0][*dim] : FactorRule::none;
    if (!isOwn &&
        (!scores.isSquare(value) || factor == FactorRule::none || isFree(value) || !isPure(op) ||
         op->getNumOperands() == 0 || rule->factors[factor].size != scores.queries))
      return chunks[{value, *dim}] = b.take(value, places, *dim);

    SmallVector<Value> operands;
    for (auto [operand, factors] : llvm::zip(op->getOperands(), rule->operands))
      operands.push_back(chunkOf(operand, dimOfFactor(factors, factor)));
    if (!dim && rule->accumulator)
      operands[0] = b.fullLike(operands[0], 0);
    auto type = cast<ShapedType>(value.getType());
    type = dim ? type.clone(withSize(shapeOf(value), *dim,
                                     countOf(places) * shapeOf(value)[*dim] / scores.queries))
               : type.clone(wideFloatOf(value));
    return chunks[{value, dim.value_or(-1)}] = b.remake(op, operands, type)->getResult(0);
  }

  const Scores &scores;
  SetVector<Operation *> readers;
  Builder b;
  DenseSet<Operation *> visited;
  /// A value that has no dimension for the queries is a sum over them.
  DenseMap<Value, std::optional<int64_t>> queryDims;
  DenseMap<Operation *, int64_t> queryFactors;
  /// The current chunk's queries, and its part of each value.
  Value places;
  DenseMap<std::pair<Value, int64_t>, Value> chunks;
};

struct ChunkScores : impl::ChunkScoresBase<ChunkScores> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    // Each round erases products, such as the scores' gradient.
    for (DenseSet<Operation *> seen; std::optional<Scores> scores = findScores(function, seen);) {
      SmallVector<Chunker, 2> chunkers;
      for (const SmallVector<Operation *> &readers : scores->readers())
        chunkers.emplace_back(*scores, readers);
      if (chunkers.empty() || !llvm::all_of(chunkers, std::mem_fn(&Chunker::canDivide)))
        continue;
      for (Chunker &chunker : chunkers)
        chunker.run(std::min<int64_t>(queries, scores->queries));
      eraseDeadOps(function);
      sortByDependence(function);
    }
  }

  std::optional<Scores> findScores(func::FuncOp function, DenseSet<Operation *> &seen) const {
    for (DotOp product : collectOutsideScans<DotOp>(function))
      if (std::optional<Scores> scores = Scores::of(product, shortest);
          scores && seen.insert(product).second)
        return scores;
    return std::nullopt;
  }
};

} // namespace
} // namespace acc
