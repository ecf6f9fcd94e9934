#include "../Rewriting.h"

namespace acc {

#define GEN_PASS_DEF_CHANNELSLAST
#include "acc/Passes/Passes.h.inc"

namespace {

struct ChannelsLast : impl::ChannelsLastBase<ChannelsLast> {
  void runOnOperation() override {}
};

} // namespace
} // namespace acc
