#include "Sizes.h"

#include <deque>

namespace acc {

#define GEN_PASS_DEF_BUCKETCOLLECTIVES
#include "acc/Passes/Passes.h.inc"

namespace {

/// Beyond the upper limit a link's latency no longer counts.
constexpr int64_t leastBucketBytes = 64, mostBucketBytes = 2 << 20;

/// A small model still gets several buckets, so that some travel while others are computed. It gets
/// more where the strategy saves memory by holding few whole tensors at once.
int64_t leastBuckets(Operation *collective) { return isa<AllReduceOp>(collective) ? 8 : 32; }

struct Bucket {
  SmallVector<Operation *> members;
  int64_t bytes = 0;
  /// Weights can be sent where the first is needed. Other members wait for the last.
  bool goesFirst = false;
  bool closed = false;
};

bool takesLong(Operation *op) { return isProduct(op) || isa<LoopOp, ScanOp>(op); }

/// Whether the value is state that is at most cast and rearranged.
bool isStateAlone(Value value) {
  Operation *op = value.getDefiningOp();
  return op && (isa<ReadOp, arith::ConstantOp>(op) ||
                ((op->hasTrait<Movement>() || isa<CastOpInterface>(op)) &&
                 llvm::all_of(op->getOperands(), isStateAlone)));
}

/// Whether it is a few cheap steps from state, as the largest magnitude of an fp8 weight is.
bool isStatisticOfState(Value value, int steps = 10) {
  Operation *op = value.getDefiningOp();
  return isStateAlone(value) ||
         (op && steps > 0 &&
          (isElementwise(op) || isa<ReduceOp, BroadcastOp, IotaOp, ScalarOp>(op)) &&
          llvm::all_of(op->getOperands(),
                       [&](Value x) { return isStatisticOfState(x, steps - 1); }));
}

/// Moves the sums that need nothing but the batch, such as the count of a loss's terms, to the
/// start. There they overlap the forward pass, and fusion cannot tie them to its last kernel.
void hoistSumsOfInputs(Block &block) {
  DenseSet<Operation *> early;
  for (Operation &op : block.without_terminator())
    if (!takesLong(&op) && !isa<ReadOp, WriteOp>(op) &&
        llvm::all_of(op.getOperands(), [&](Value x) {
          Operation *source = x.getDefiningOp();
          return !source || (early.contains(source) && !isCollective(source));
        }))
      early.insert(&op);
  DenseSet<Operation *> moved;
  for (Operation &op : llvm::reverse(block))
    if ((isa<AllReduceOp>(op) && early.contains(&op) && wholeBytes(&op) <= leastBucketBytes) ||
        llvm::any_of(op.getUsers(), [&](Operation *user) { return moved.contains(user); }))
      moved.insert(&op);
  Operation *start = &*llvm::find_if(block, [&](Operation &op) { return !moved.contains(&op); });
  for (Operation &op :
       llvm::make_early_inc_range(llvm::make_range(start->getIterator(), block.end())))
    if (moved.contains(&op))
      op.moveBefore(start);
}

/// For each op that a product or an early result waits for, one more than the longest chain of
/// products before it.
DenseMap<Operation *, int64_t> findUrgentStages(Block &block) {
  DenseMap<Operation *, int64_t> chains;
  for (Operation &op : block) {
    int64_t longest = 0;
    for (Value operand : op.getOperands())
      longest = std::max(longest, chains.lookup(operand.getDefiningOp()));
    chains[&op] = longest + (takesLong(&op) ? 1 : 0);
  }
  DenseMap<Operation *, int64_t> stages;
  for (Operation &op : llvm::reverse(block))
    if (llvm::any_of(op.getUses(), [&](OpOperand &use) {
          Operation *user = use.getOwner();
          return takesLong(user) || user->getBlock() != &block || stages.contains(user) ||
                 isEarlyResult(use);
        }))
      stages[&op] = chains[&op] + 1;
  return stages;
}

/// Sorts a block's small collectives into buckets, none of which holds back a product.
class Sorter {
public:
  explicit Sorter(Block &block) : stages(findUrgentStages(block)) {
    for (Operation &op : block)
      if (isCollective(&op))
        totalBytes[op.getName()] += wholeBytes(&op);
    for (Operation &op : block)
      visit(&op);
  }

  std::deque<Bucket> buckets;

private:
  using Buckets = SmallVector<Bucket *, 2>;
  /// What members share: the op, its reduction and axis, the element type, and the stage. So
  /// what a product needs waits for nothing that is ready later.
  using Key = std::tuple<OperationName, Attribute, Type, int64_t>;

  void visit(Operation *op) {
    Buckets needed;
    for (Value operand : op->getOperands())
      for (Bucket *bucket : awaited.lookup(operand.getDefiningOp()))
        if (!bucket->closed && !llvm::is_contained(needed, bucket))
          needed.push_back(bucket);
    if (isa<LoopOp>(op))
      needed = llvm::to_vector<2>(llvm::make_second_range(open));

    if (takesLong(op) || isCollective(op)) {
      for (Bucket *bucket : needed)
        bucket->closed = true;
    } else if (!needed.empty()) {
      awaited[op] = std::move(needed);
    }
    if (isCollective(op) && !isa<AllToAllOp>(op))
      add(op);
  }

  void add(Operation *op) {
    int64_t limit =
        std::clamp(totalBytes[op->getName()] / leastBuckets(op), leastBucketBytes, mostBucketBytes);
    int64_t bytes = wholeBytes(op);
    if (bytes == 0 || bytes > limit / 2)
      return;
    Value input = op->getOperand(0);
    bool goesFirst = isa<AllGatherOp>(op)
                         ? isStateAlone(input)
                         : stages.contains(op) && rankOf(input) == 0 && isStatisticOfState(input);
    Bucket *&bucket = open[{op->getName(), op->getAttrDictionary(), elementTypeOf(op->getResult(0)),
                            goesFirst ? -1 : stages.lookup(op)}];
    if (bucket && (bucket->bytes + bytes > limit || bucket->members.size() == widestConcat))
      bucket->closed = true;
    if (!bucket || bucket->closed)
      bucket = &buckets.emplace_back(Bucket{.goesFirst = goesFirst});
    bucket->members.push_back(op);
    bucket->bytes += bytes;
    if (!goesFirst)
      awaited[op] = {bucket};
  }

  DenseMap<Operation *, int64_t> stages;
  DenseMap<OperationName, int64_t> totalBytes;
  llvm::MapVector<Key, Bucket *> open;
  /// The buckets without whose results an op cannot run.
  DenseMap<Operation *, Buckets> awaited;
};

/// Makes a value that comes from state again at the builder's place.
Value remake(Builder &b, Value value) {
  Operation *op = value.getDefiningOp();
  if (op->getBlock() != b.getInsertionBlock())
    return value;
  IRMapping operands;
  for (Value operand : op->getOperands())
    operands.map(operand, remake(b, operand));
  return b.clone(*op, operands)->getResult(0);
}

/// Moves what reads the earlier members' results to after the last member.
void postponeUsers(ArrayRef<Operation *> members) {
  DenseSet<Operation *> dependent(members.begin(), members.end());
  Operation *last = members.back();
  Operation *end = last->getNextNode();
  for (Operation *op = members.front(); op != last;) {
    Operation *current = std::exchange(op, op->getNextNode());
    if (llvm::any_of(current->getOperands(),
                     [&](Value x) { return dependent.contains(x.getDefiningOp()); })) {
      dependent.insert(current);
      current->moveBefore(end);
    }
  }
}

/// Joins the members side by side as matrices, which have a row for each device where a tensor is
/// whole on one side and divided on the other.
void merge(const Bucket &bucket) {
  if (!bucket.goesFirst)
    postponeUsers(bucket.members);
  Operation *place = bucket.goesFirst ? bucket.members.front() : bucket.members.back();
  auto widthOf = [](Operation *op) {
    return std::min(countOf(op->getOperand(0)), countOf(op->getResult(0)));
  };
  int64_t inputRows = countOf(place->getOperand(0)) / widthOf(place);
  int64_t resultRows = countOf(place->getResult(0)) / widthOf(place);

  Builder b(place);
  b.setLoc(NameLoc::get(b.getStringAttr(sourceName(place->getLoc()) + " and " +
                                        Twine(bucket.members.size() - 1) + " more")));
  SmallVector<Value> parts;
  for (Operation *member : bucket.members) {
    Value input = member->getOperand(0);
    parts.push_back(
        b.reshape(bucket.goesFirst ? remake(b, input) : input, {inputRows, widthOf(member)}));
  }
  Value joined = b.concat(parts, 1);
  auto type = RankedTensorType::get({resultRows, shapeOf(joined)[1]}, elementTypeOf(joined));
  Operation *sent = b.remake(place, joined, type);
  sent->setLoc(b.getLoc());

  int64_t start = 0;
  for (Operation *member : bucket.members) {
    b.setLoc(member->getLoc());
    Value result = member->getResult(0);
    Value part = b.sliceDim(sent->getResult(0), 1, start, widthOf(member));
    result.replaceAllUsesWith(b.reshape(part, shapeOf(result)));
    start += widthOf(member);
  }
  for (Operation *member : bucket.members)
    member->erase();
}

struct BucketCollectives : impl::BucketCollectivesBase<BucketCollectives> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    hoistSumsOfInputs(function.front());
    SmallVector<Block *> blocks{&function.front()};
    for (LoopOp loop : collect<LoopOp>(function))
      blocks.push_back(loop.getBody());
    for (Block *block : blocks) {
      Sorter sorter(*block);
      for (const Bucket &bucket : sorter.buckets)
        if (bucket.members.size() > 1)
          merge(bucket);
    }
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
