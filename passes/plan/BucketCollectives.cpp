#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_BUCKETCOLLECTIVES
#include "acc/Passes/Passes.h.inc"

namespace {

struct BucketCollectives : impl::BucketCollectivesBase<BucketCollectives> {
  void runOnOperation() override {}
};

} // namespace
} // namespace acc
