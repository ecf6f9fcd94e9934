#include "Aten/Table.h"
#include "Onnx/Node.h"

namespace acc::importer {

const OpTable &opTable() {
  static const OpTable table = [] {
    OpTable all;
    for (auto add : {addElementwiseOps, addShapeOps, addIndexingOps, addReductionOps, addLayerOps,
                     addProductOps, addWindowOps, addResizeOps, addRecurrentOps, addControlOps,
                     addAttentionOps, addAtenOps})
      add(all);
    return all;
  }();
  return table;
}

} // namespace acc::importer
