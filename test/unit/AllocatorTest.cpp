#include "Fixtures.h"

#include "state/Allocator.h"

#include <random>

namespace acc::test {
namespace {

TEST(Allocator, NeverOverlapsAndGetsAllBack) {
  constexpr int64_t capacity = 1 << 20;
  std::mt19937 random(0); // NOLINT(bugprone-random-generator-seed): the test must repeat.
  runtime::Allocator allocator(capacity);
  std::map<int64_t, int64_t> held;
  for (int turn = 0; turn < 500; ++turn) {
    if (!held.empty() && random() % 100 < 45) {
      auto chosen = held.extract(std::next(held.begin(), static_cast<int>(random() % held.size())));
      allocator.free(chosen.key(), chosen.mapped());
      continue;
    }
    auto size = static_cast<int64_t>(1 + random() % 5000);
    int64_t offset = allocator.allocate(size);
    for (auto [start, bytes] : held)
      ASSERT_TRUE(offset + size <= start || start + bytes <= offset);
    held[offset] = size;
  }
  EXPECT_THAT([&] { allocator.keepForWork(capacity); }, refuses("out of memory"));
  for (auto [start, bytes] : held)
    allocator.free(start, bytes);
  allocator.keepForWork(capacity);
  EXPECT_THAT([&] { allocator.allocate(1); }, refuses("out of memory"));
}

} // namespace
} // namespace acc::test
