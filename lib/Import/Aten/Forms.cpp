// A call whose numbers may differ when its function runs. Barriers stand around it, so that it
// comes to the same ops in any graph, and nothing outside folds with its numbers.

#include "Call.h"

#include "acc/IR/Forms.h"

namespace acc::importer::aten {

namespace {

/// Those after `before` that the results need, each before the ops in its body.
SmallVector<Operation *> opsFor(ValueRange results, Operation *before, Operation *end) {
  DenseSet<Value> needed(llvm::from_range, results);
  SmallVector<Operation *> live;
  for (Operation *op = end->getPrevNode(); op != before; op = op->getPrevNode()) {
    if (llvm::none_of(op->getResults(), [&](Value x) { return needed.contains(x); }))
      continue;
    needed.insert_range(op->getOperands());
    live.push_back(op);
  }
  SmallVector<Operation *> ops;
  for (Operation *op : llvm::reverse(live))
    op->walk<WalkOrder::PreOrder>([&](Operation *inner) { ops.push_back(inner); });
  return ops;
}

SmallVector<Value> valuesNamed(Call &c, const auto &names) {
  SmallVector<Value> values;
  for (const std::string &name : names)
    if (Value value = c.node.scope.values.lookup(name))
      values.push_back(value);
  return values;
}

void markVariables(Call &c, ArrayRef<Operation *> ops) {
  Shape given = c.integers("_variables");
  ArrayRef<int64_t> left = given;
  for (Operation *op : ops) {
    size_t count = numbersOf(op).size();
    c.require(count <= left.size(), "it has more numbers than its form, which is a fault in acc");
    op->setAttr(attr::variables, c.b.getDenseI64ArrayAttr(left.take_front(count)));
    left = left.drop_front(count);
  }
  c.require(left.empty(), "it has fewer numbers than its form, which is a fault in acc");
}

void describe(Call &c, ArrayRef<Operation *> ops, ValueRange results) {
  Shape numbers, sizes;
  NamedAttrList tables;
  for (Operation *op : ops) {
    int64_t first = std::ssize(numbers);
    llvm::append_range(numbers, numbersOf(op));
    if (DenseElementsAttr table = tableOf(op))
      tables.set(std::to_string(numbers.back()), table);
    llvm::append_range(sizes,
                       dimRange(first, isa<ScanOp>(op) ? std::ssize(numbers)
                                                       : first + countSizes(op->getResults())));
  }
  Operation *function = c.b.getBlock()->getParentOp();
  SmallVector<Attribute> forms;
  if (auto earlier = function->getAttrOfType<ArrayAttr>(attr::forms))
    llvm::append_range(forms, earlier);
  std::string digest = digestOfForm(ops, valuesNamed(c, c.node.proto.input()), results);
  forms.push_back(
      c.b.getArrayAttr({c.b.getStringAttr(digest), c.b.getDenseI64ArrayAttr(numbers),
                        tables.getDictionary(c.b.getContext()), c.b.getDenseI64ArrayAttr(sizes)}));
  function->setAttr(attr::forms, c.b.getArrayAttr(forms));
}

Value barrier(Call &c) {
  if (c.has("dtype"))
    c.node.resultType = c.statedType();
  Value x = c.exact("self");
  return BarrierOp::create(c.b, c.b.convert(x, c.dtype(elementTypeOf(x))));
}

Value declareBounds(Call &c) {
  c.b.getBlock()->getParentOp()->setAttr(attr::bounds,
                                         c.b.getDenseI64ArrayAttr(c.integers("bounds")));
  return {};
}

} // namespace

Value importWithForm(Call &c, const Rule &rule) {
  Operation *end = &*c.b.getInsertionPoint();
  Operation *before = end->getPrevNode();
  Value first = c.import(rule);
  if (!c.has("_variables") && !c.has("_describes"))
    return first;
  SmallVector<Value> results = valuesNamed(c, c.node.proto.output());
  if (first)
    results.insert(results.begin(), first);
  if (SmallVector<Operation *> ops = opsFor(results, before, end); c.has("_variables"))
    markVariables(c, ops);
  else
    describe(c, ops, results);
  return first;
}

void addFormOps(OpTable &table) {
  addRules(table, {{"_acc_barrier", barrier}, {"_acc_bounds", declareBounds}});
}

} // namespace acc::importer::aten
