#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_MERGEPRODUCTS
#include "acc/Passes/Passes.h.inc"

namespace {

struct MergeProducts : impl::MergeProductsBase<MergeProducts> {
  void runOnOperation() override {}
};

} // namespace
} // namespace acc
