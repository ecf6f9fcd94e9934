#include "Domain.h"
#include "Order.h"
#include "Storage.h"

#include "acc/IR/Fusion.h"

#include <deque>

namespace acc {

#define GEN_PASS_DEF_FUSE
#include "acc/Passes/Passes.h.inc"

namespace {

constexpr size_t mostKernelArguments = 64;
constexpr size_t mostKernelOps = 400;
/// Joining moves work in time, and with it lifetimes, so it spans few library calls.
constexpr int64_t mostCallsSpanned = 2;
/// A value this small, such as a random key, may be made any time before it is needed.
constexpr int64_t tinyCount = 1024;

/// A kernel in the making, or an op that no kernel computes.
struct Group {
  Domain domain;
  /// The stored values that it computes.
  SetVector<Value> roots;
  Expression expression;
  Operation *first = nullptr;
  /// The library calls before `first`.
  int64_t calls = 0;
  SetVector<Group *> readers;

  /// Whether one of `others` needs this group to have run.
  bool precedesAny(const DenseSet<Group *> &others) const {
    if (others.empty())
      return false;
    SetVector<Group *> later = readers;
    for (size_t next = 0; next < later.size(); ++next) {
      if (others.contains(later[next]))
        return true;
      later.set_union(later[next]->readers);
    }
    return false;
  }
};

class Fuser {
public:
  explicit Fuser(func::FuncOp function) : function(function) {}

  void run() {
    stored = chooseStoredValues(function);
    placeAll(function.front());
    SmallVector<std::pair<Value, Value>> replacements;
    for (Group &group : groups)
      if (!group.roots.empty())
        outline(group, replacements);
    for (auto [root, result] : replacements)
      root.replaceAllUsesWith(result);
    sortByDependence(function);
    eraseDeadOps(function);
  }

private:
  void placeAll(Block &block) {
    for (Operation &op : block) {
      calls += isa<LibraryCall>(op) ? 1 : 0;
      if (isFusible(&op)) {
        if (stored.contains(op.getResult(0)))
          place(op.getResult(0));
        continue;
      }
      if (op.getNumOperands() == 0 && !repeatedBody(&op))
        continue;
      // No kernel moves past a loop, so it does not matter here what the body reads.
      if (Block *body = repeatedBody(&op)) {
        placeAll(*body);
        calls += mostCallsSpanned + 1;
      }
      Group *group = &groups.emplace_back(Group{.calls = calls});
      markRead(op.getOperands(), group);
      for (Value result : op.getResults())
        groupOf[result] = group;
    }
  }

  void markRead(ValueRange values, Group *reader) {
    for (Value value : values) {
      if (Group *producer = groupOf.lookup(value); producer && producer != reader) {
        producer->readers.insert(reader);
        needed.insert(value);
      }
      if (!reader->roots.empty())
        lastReader[value] = reader;
    }
  }

  /// The kernels worth joining, the best first: those that make what the value reads, those that
  /// read the same, and those that read other results of the same kernel.
  SetVector<Group *> candidatesFor(Value root) {
    ArrayRef<Value> leaves = stored[root].leaves.getArrayRef();
    SetVector<Group *> candidates;
    for (Value leaf : llvm::reverse(leaves))
      candidates.insert(groupOf.lookup(leaf));
    auto large =
        llvm::filter_to_vector(leaves, [&](Value leaf) { return countOf(leaf) >= countOf(root); });
    for (Value leaf : large)
      candidates.insert(lastReader.lookup(leaf));
    bool readsOnlyScalars = llvm::all_of(leaves, [](Value leaf) { return countOf(leaf) == 1; });
    for (Value leaf : leaves)
      if (Group *producer = groupOf.lookup(leaf); producer && (isPartial(leaf) || readsOnlyScalars))
        candidates.set_union(producer->readers);
    candidates.remove_if([](Group *group) { return !group || group->roots.empty(); });
    return candidates;
  }

  void place(Value root) {
    const Expression &expression = stored[root];
    Accesses accesses;
    collectAccesses(root, [&](Value value) { return expression.leaves.contains(value); }, accesses);
    SetVector<Group *> candidates = candidatesFor(root);
    const auto *found =
        llvm::find_if(candidates, [&](Group *group) { return tryToJoin(*group, root, accesses); });
    Group *group =
        found != candidates.end()
            ? *found
            : &groups.emplace_back(Group{Domain::of(root), {}, {}, root.getDefiningOp(), calls});
    group->roots.insert(root);
    group->expression.ops.set_union(expression.ops);
    group->expression.leaves.set_union(expression.leaves);
    groupOf[root] = group;
    markRead(expression.leaves.getArrayRef(), group);
  }

  bool tryToJoin(Group &group, Value root, const Accesses &accesses) {
    const Expression &expression = stored[root];
    Domain own = Domain::of(root);
    std::optional<Domain> domain = group.domain.with(own);
    if (!domain || group.first->getBlock() != root.getParentBlock() ||
        group.expression.ops.size() + expression.ops.size() > mostKernelOps ||
        group.expression.leaves.size() + expression.leaves.size() + group.roots.size() >=
            mostKernelArguments)
      return false;
    // Of what the kernel itself makes, a worker has only the element or the row that it is at.
    DenseSet<Group *> producers;
    for (auto [leaf, divisor] : accesses) {
      if (!group.roots.contains(leaf))
        producers.insert(groupOf.lookup(leaf));
      else if (isPartial(leaf) || divisor == irregular || divisor * countOf(leaf) != own.count)
        return false;
    }
    producers.erase(nullptr);
    bool isEarlyEnough = own.count <= tinyCount && llvm::all_of(producers, [&](Group *producer) {
                           return producer->calls <= group.calls;
                         });
    if ((calls - group.calls > mostCallsSpanned && !isEarlyEnough) ||
        group.precedesAny(producers) || wouldWaitInVain(group, root, producers))
      return false;
    group.domain = *domain;
    return true;
  }

  /// Whether a small value would come to wait for a large kernel that it does not need. That kernel
  /// could then not be joined by anything that needs the value.
  bool wouldWaitInVain(const Group &group, Value root, const DenseSet<Group *> &producers) {
    constexpr int64_t muchLarger = 16;
    if (llvm::any_of(stored[root].leaves, [&](Value leaf) { return group.roots.contains(leaf); }))
      return false;
    return llvm::any_of(group.expression.leaves, [&](Value leaf) {
      Group *producer = groupOf.lookup(leaf);
      return producer && producer->calls == calls && !producers.contains(producer) &&
             producer->domain.count > muchLarger * group.domain.count;
    });
  }

  void outline(Group &group, SmallVector<std::pair<Value, Value>> &replacements) {
    auto inputs = llvm::filter_to_vector(group.expression.leaves,
                                         [&](Value leaf) { return !group.roots.contains(leaf); });
    auto outputs =
        llvm::filter_to_vector(group.roots, [&](Value root) { return needed.contains(root); });
    Builder b(group.first);
    b.setLoc(group.roots.front().getLoc());
    auto unlessZero = [&](int64_t size) {
      return size != 0 ? b.getI64IntegerAttr(size) : IntegerAttr();
    };
    auto fusion = FusionOp::create(b, ValueRange(outputs).getTypes(), inputs,
                                   unlessZero(group.domain.columns), unlessZero(group.domain.chunk),
                                   UnitAttr(), IntegerAttr(), IntegerAttr());
    Block *body = b.createBlock(&fusion.getRegion(), {}, ValueRange(inputs).getTypes(),
                                SmallVector<Location>(inputs.size(), b.getLoc()));
    IRMapping inside;
    inside.map(inputs, body->getArguments());
    // Each expression lists an op after its operands, in an order that is the same in every layer.
    for (Operation *op : group.expression.ops)
      b.clone(*op, inside);
    YieldOp::create(b,
                    llvm::map_to_vector(outputs, [&](Value root) { return inside.lookup(root); }));
    for (auto [root, result] : llvm::zip(outputs, fusion.getResults()))
      replacements.emplace_back(root, result);
  }

  func::FuncOp function;
  llvm::MapVector<Value, Expression> stored;
  std::deque<Group> groups;
  DenseMap<Value, Group *> groupOf, lastReader;
  DenseSet<Value> needed;
  int64_t calls = 0;
};

/// Puts what is in memory from the start at the start, where it holds no kernel back.
void hoistSources(func::FuncOp function) {
  SmallVector<Operation *> ops = collect<Operation *>(function);
  for (Operation *op : llvm::drop_begin(llvm::reverse(ops))) {
    Block &block = op->getParentWithTrait<OpTrait::IsIsolatedFromAbove>()->getRegion(0).front();
    if (isa<ReadOp, ScalarOp, arith::ConstantOp>(op) && op != &block.front())
      op->moveBefore(&block, block.begin());
  }
}

/// Gives each use of a constant in memory its own copy, just before it. A loop can then take its
/// initial values over, and the constant stays free to fuse elsewhere.
void copyStoredSplats(func::FuncOp function) {
  for (Operation *op : collect<Operation *>(function))
    for (OpOperand &use : op->getOpOperands())
      if (!isFusible(op) && splatOf(use.get()))
        use.set(OpBuilder(op).clone(*use.get().getDefiningOp())->getResult(0));
}

struct Fuse : impl::FuseBase<Fuse> {
  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    hoistSources(function);
    copyStoredSplats(function);
    eraseDeadOps(function);
    Fuser(function).run();
  }
};

} // namespace
} // namespace acc
