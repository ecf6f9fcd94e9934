#include "Order.h"

#include <queue>

namespace acc {

static void sortBlock(Block &block) {
  SmallVector<Operation *> ops =
      llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
  DenseMap<Operation *, size_t> numbers;
  for (auto [number, op] : llvm::enumerate(ops))
    numbers[op] = number;

  SmallVector<int64_t> missing(ops.size());
  std::vector<SmallVector<size_t>> readers(ops.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t number = 0; number < ops.size(); ++number) {
    ops[number]->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands()) {
        if (auto source = numbers.find(operand.getDefiningOp()); source != numbers.end()) {
          readers[source->second].push_back(number);
          ++missing[number];
        }
      }
    });
    if (missing[number] == 0)
      ready.push(number);
  }
  while (!ready.empty()) {
    size_t next = ready.top();
    ready.pop();
    ops[next]->moveBefore(block.getTerminator());
    for (size_t reader : readers[next])
      if (--missing[reader] == 0)
        ready.push(reader);
  }
  assert(llvm::count(missing, 0) == std::ssize(ops) && "ops were joined in a cycle");
}

void sortByDependence(func::FuncOp function) {
  for (Block *block : blocksOf(function))
    sortBlock(*block);
}

static bool mayPrecede(Operation *op, Value value) {
  Operation *last = value.getDefiningOp();
  return last && (last->getBlock() != op->getBlock() || op->isBeforeInBlock(last));
}

bool anyDependsOn(ValueRange values, Value source) {
  SetVector<Operation *> later(source.user_begin(), source.user_end());
  for (size_t next = 0; next < later.size(); ++next) {
    // A loop's results need whatever its body does.
    Operation *op = isa<YieldOp>(later[next]) ? later[next]->getParentOp() : later[next];
    if (llvm::any_of(values, [&](Value value) { return value.getDefiningOp() == op; }))
      return true;
    if (llvm::any_of(values, [&](Value value) { return mayPrecede(op, value); }))
      later.insert(op->user_begin(), op->user_end());
  }
  return false;
}

} // namespace acc
