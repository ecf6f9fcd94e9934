#include "../fuse/Order.h"
#include "Chunks.h"
#include "Logits.h"

#include "acc/IR/Blocks.h"

namespace acc {

#define GEN_PASS_DEF_CHUNKLOGITS
#include "acc/Passes/Passes.h.inc"

namespace {

/// Chunks of a few times the size of the product's input, with rows enough to keep it quick.
int64_t suitableChunks(Logits &logits) {
  constexpr int64_t inputsPerChunk = 8, leastRows = 256, mostElements = int64_t{1} << 31;
  return std::min(std::max(logits.classes / (inputsPerChunk * logits.features),
                           countOf(logits.product) / mostElements),
                  countOf(logits.product) / logits.classes / leastRows);
}

struct ChunkLogits : impl::ChunkLogitsBase<ChunkLogits> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = mainFunction(getOperation());
    int64_t most = 1;
    // Two may share a loss, as a student's and a teacher's do. Then the first takes the other's
    // ops.
    for (DotOp product : llvm::map_to_vector(findLogits(function), std::mem_fn(&Logits::product))) {
      for (Logits &logits : findLogits(function))
        if (logits.product == product)
          most = std::max(most, runInChunks(opsOn(logits.tensors.getArrayRef()),
                                            chunks > 0 ? chunks : suitableChunks(logits)));
      sortByDependence(function);
    }
    getOperation()->setAttr(attr::logitChunks, OpBuilder(function).getI64IntegerAttr(most));
    eraseDeadOps(function);
  }
};

} // namespace
} // namespace acc
