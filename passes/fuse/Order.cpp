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
  sortBlock(function.front());
  for (LoopOp loop : collect<LoopOp>(function))
    sortBlock(*loop.getBody());
}

} // namespace acc
