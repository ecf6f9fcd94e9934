#include "acc/IR/Forms.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/xxhash.h"

#include <bit>

namespace acc {

namespace {

int64_t bitsOf(const APFloat &number) { return std::bit_cast<int64_t>(number.convertToDouble()); }

/// The attribute that holds the op's own numbers, and those.
std::pair<StringRef, SmallVector<int64_t>> ownNumbers(Operation *op) {
  if (auto slice = dyn_cast<SliceOp>(op))
    return {slice.getStartsAttrName(), Shape(slice.getStarts())};
  if (auto pad = dyn_cast<PadOp>(op))
    return {pad.getLowAttrName(), Shape(pad.getLow())};
  if (auto dropout = dyn_cast<DropoutOp>(op))
    return {dropout.getProbabilityAttrName(), {bitsOf(dropout.getProbability())}};
  if (auto scan = dyn_cast<ScanOp>(op))
    return {scan.getCountAttrName(), {turnsOf(op)}};
  auto constant = dyn_cast<arith::ConstantOp>(op);
  if (DenseElementsAttr table = tableOf(op)) {
    ArrayRef<char> bytes = table.getRawData();
    return {constant.getValueAttrName(),
            {static_cast<int64_t>(llvm::xxh3_64bits(StringRef(bytes.data(), bytes.size())))}};
  }
  auto splat = constant ? dyn_cast<SplatElementsAttr>(constant.getValue()) : nullptr;
  if (!splat || splat.empty() || splat.getElementType().isInteger(1))
    return {};
  return {constant.getValueAttrName(),
          {isFloat(constant) ? bitsOf(splat.getSplatValue<APFloat>())
                             : splat.getSplatValue<APInt>().getSExtValue()}};
}

} // namespace

DenseElementsAttr tableOf(Operation *op) {
  auto constant = dyn_cast<arith::ConstantOp>(op);
  auto elements = constant ? dyn_cast<DenseElementsAttr>(constant.getValue()) : nullptr;
  bool isTable = elements && !elements.isSplat() && !elements.empty();
  return isTable && !elements.getElementType().isInteger(1) ? elements : nullptr;
}

SmallVector<int64_t> numbersOf(Operation *op) {
  SmallVector<int64_t> numbers;
  for (Value result : op->getResults())
    llvm::append_range(numbers, shapeOf(result));
  llvm::append_range(numbers, ownNumbers(op).second);
  return numbers;
}

std::string digestOfForm(ArrayRef<Operation *> ops, ValueRange operands, ValueRange results) {
  std::string form;
  llvm::raw_string_ostream stream(form);
  DenseMap<Value, unsigned> places;
  auto name = [&](ValueRange values) {
    for (Value value : values) {
      stream << '%' << places.try_emplace(value, places.size()).first->second << ':';
      // Sizes of 0 and 1 mean something else to most ops, so they never vary.
      for (int64_t size : shapeOf(value))
        stream << std::min<int64_t>(size, 2);
      stream << elementTypeOf(value);
    }
    stream << ';';
  };
  name(operands);
  for (Operation *op : ops) {
    stream << op->getName() << (tableOf(op) ? "table" : "");
    name(op->getOperands());
    name(op->getResults());
    for (Region &region : op->getRegions())
      name(region.getArguments());
    StringRef ofNumbers = ownNumbers(op).first;
    for (NamedAttribute attribute : op->getAttrDictionary()) {
      if (attribute.getName() == ofNumbers || attribute.getName() == "stream")
        continue;
      // The text of a constant would hold its sizes.
      if (auto elements = dyn_cast<DenseElementsAttr>(attribute.getValue()))
        stream << StringRef(elements.getRawData().data(), elements.getRawData().size());
      else
        stream << attribute.getName() << attribute.getValue();
    }
  }
  name(results);
  return llvm::toHex(llvm::BLAKE3::hash<16>(llvm::arrayRefFromStringRef(form)));
}

} // namespace acc
