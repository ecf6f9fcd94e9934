#include "Table.h"

#include "Call.h"

namespace acc::importer {

void aten::addRules(OpTable &table, std::initializer_list<std::pair<StringRef, Rule>> rules) {
  for (const auto &[names, rule] : rules)
    for (StringRef name : llvm::split(names, ' '))
      table.emplace("aten." + name.str(), [rule](Node &node) {
        Call call(node);
        return importWithForm(call, rule);
      });
}

void addAtenOps(OpTable &table) {
  for (auto add :
       {aten::addActivationOps, aten::addArithmeticOps, aten::addCreationOps, aten::addFormOps,
        aten::addIndexingOps, aten::addLayerOps, aten::addLossOps, aten::addProductOps,
        aten::addRecurrentOps, aten::addReductionOps, aten::addScriptOps, aten::addShapeOps,
        aten::addSlicingOps, aten::addSpatialOps, aten::addStateOps})
    add(table);
}

} // namespace acc::importer
