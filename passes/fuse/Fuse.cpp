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

/// The loop nest that a stored value needs.
struct Domain {
  enum Kind : uint8_t { Map, Rows, SerialReduce, Scatter } kind = Map;
  int64_t count = 0;
  int64_t columns = 0;

  static Domain of(Value value) {
    auto reduce = value.getDefiningOp<ReduceOp>();
    if (reduce && reduce.reducesRows())
      return {Rows, countOf(reduce.getInput()), reduce.getReducedCount()};
    return {reduce                             ? SerialReduce
            : value.getDefiningOp<ScatterOp>() ? Scatter
                                               : Map,
            countOf(value)};
  }
};

/// Stored values that share a kernel.
struct Group {
  Domain domain;
  SetVector<Value> roots;
  Expression expression;
  /// The kernel runs where this op stands.
  Operation *anchor = nullptr;
  /// Something outside has read a root, so the kernel can no longer move later.
  bool consumed = false;

  /// The domain that also covers a new value, which reads the roots as `accesses` says.
  std::optional<Domain> extendedBy(const Domain &other, const Accesses &accesses) const {
    Domain joined = domain;
    bool hasRows = domain.kind == Domain::Rows || other.kind == Domain::Rows;
    if (std::max(domain.kind, other.kind) > (hasRows ? Domain::Rows : Domain::SerialReduce))
      return std::nullopt;
    joined.kind = std::max(domain.kind, other.kind);
    joined.columns = std::max(domain.columns, other.columns);
    bool perRow = other.kind == Domain::Map && other.count * domain.columns == domain.count;
    if ((other.count != domain.count && !perRow) ||
        (domain.columns != 0 && other.columns != 0 && domain.columns != other.columns))
      return std::nullopt;
    for (auto [leaf, divisor] : accesses)
      if (roots.contains(leaf) && (divisor == irregular || divisor * countOf(leaf) != other.count))
        return std::nullopt;
    return joined;
  }
};

class Fuser {
public:
  explicit Fuser(func::FuncOp function) : function(function) {}

  void run() {
    stored = chooseStoredValues(function);
    int64_t calls = 0;
    function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
      calls += isa<LibraryCall>(op) ? 1 : 0;
      times[op] = {static_cast<int64_t>(times.size()), calls};
      if (!isFusible(op))
        markRead(op->getOperands(), nullptr);
      else if (stored.contains(op->getResult(0)))
        place(op->getResult(0));
    });
    SmallVector<std::pair<Value, Value>> replacements;
    for (Group &group : groups)
      outline(group, replacements);
    for (auto [root, result] : replacements)
      root.replaceAllUsesWith(result);
    eraseDeadOps(function);
  }

private:
  struct Time {
    int64_t ops = 0;
    int64_t calls = 0;
  };

  void markRead(ValueRange values, Group *reader) {
    for (Value value : values) {
      if (Group *producer = groupOf.lookup(value); producer && producer != reader) {
        producer->consumed = true;
        needed.insert(value);
      }
      if (reader)
        lastReader[value] = reader;
    }
  }

  /// Joins a kernel that makes or reads what this value reads, or else starts one.
  void place(Value root) {
    const Expression &expression = stored[root];
    Accesses accesses;
    collectAccesses(root, [&](Value value) { return expression.leaves.contains(value); }, accesses);
    SetVector<Group *> candidates;
    for (Value leaf : llvm::reverse(expression.leaves))
      candidates.insert(groupOf.lookup(leaf));
    for (Value leaf : expression.leaves)
      if (countOf(leaf) >= countOf(root))
        candidates.insert(lastReader.lookup(leaf));
    const auto *found = llvm::find_if(
        candidates, [&](Group *group) { return group && tryToJoin(*group, root, accesses); });
    Group *group =
        found != candidates.end()
            ? *found
            : &groups.emplace_back(Group{Domain::of(root), {}, {}, root.getDefiningOp()});
    group->roots.insert(root);
    group->expression.ops.set_union(expression.ops);
    group->expression.leaves.set_union(expression.leaves);
    groupOf[root] = group;
    markRead(expression.leaves.getArrayRef(), group);
  }

  bool tryToJoin(Group &group, Value root, const Accesses &accesses) {
    Operation *op = root.getDefiningOp();
    const Expression &expression = stored[root];
    std::optional<Domain> domain = group.extendedBy(Domain::of(root), accesses);
    if (!domain || group.anchor->getBlock() != op->getBlock() ||
        times[op].calls - times[group.anchor].calls > mostCallsSpanned ||
        group.expression.ops.size() + expression.ops.size() > mostKernelOps ||
        group.expression.leaves.size() + expression.leaves.size() + group.roots.size() >=
            mostKernelArguments)
      return false;
    bool canRunThere = llvm::all_of(expression.leaves, [&](Value leaf) {
      Group *producer = groupOf.lookup(leaf);
      Operation *source = producer ? producer->anchor : leaf.getDefiningOp();
      return producer == &group || !source || times[source].ops < times[group.anchor].ops;
    });
    if (!canRunThere && group.consumed)
      return false;
    if (!canRunThere)
      group.anchor = op;
    group.domain = *domain;
    return true;
  }

  void outline(Group &group, SmallVector<std::pair<Value, Value>> &replacements) {
    auto inputs = llvm::filter_to_vector(group.expression.leaves,
                                         [&](Value leaf) { return !group.roots.contains(leaf); });
    auto outputs =
        llvm::filter_to_vector(group.roots, [&](Value root) { return needed.contains(root); });
    Builder b(group.anchor);
    b.setLoc(group.roots.front().getLoc());
    auto fusion = FusionOp::create(
        b, ValueRange(outputs).getTypes(), inputs,
        group.domain.columns != 0 ? b.getI64IntegerAttr(group.domain.columns) : IntegerAttr());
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
  DenseMap<Operation *, Time> times;
};

/// Puts what is in memory from the start at the start, where it holds no kernel back.
void hoistSources(func::FuncOp function) {
  SmallVector<Operation *> ops = collect<Operation *>(function);
  for (Operation *op : llvm::reverse(ops))
    if (isa<ReadOp, ScalarOp, arith::ConstantOp>(op) && op != &function.front().front())
      op->moveBefore(&function.front(), function.front().begin());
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
