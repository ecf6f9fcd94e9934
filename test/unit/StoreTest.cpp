#include "Fixtures.h"
#include "ServedStore.h"

#include <future>

namespace acc::test {
namespace {

using namespace runtime;
using namespace std::chrono_literals;

TEST(Store, HoldsAGetUntilTheKeyIsSet) {
  ServedStore store;
  std::string value = bytesOf(randomFloats(100'000, 1));
  auto got = std::async(std::launch::async, [&] { return store.connect(1).get("key"); });
  store.connect(0).set("key", value);
  EXPECT_TRUE(got.get() == value);
}

TEST(Store, GivesUpOnAKeyThatNeverComes) {
  ServedStore store;
  EXPECT_THAT([&] { store.connect(0, 1s).get("absent"); },
              testing::ThrowsMessage<RunError>(HasSubstr("timed out after 1 s")));
}

TEST(Store, DropsAnotherJobsRankAndCarriesOn) {
  ServedStore store;
  StoreClient member = store.connect(0);
  member.set("key", "ours");
  auto intrude = [&] {
    StoreClient stranger(store.port(), "another token", 0, 60s);
    stranger.set("key", "theirs");
    stranger.get("key");
  };
  EXPECT_THAT(intrude, testing::ThrowsMessage<RunError>(HasSubstr("lost the connection")));
  EXPECT_EQ(member.get("key"), "ours");
}

TEST(Messages, AreTakenWholeAndWithinTheLimit) {
  std::string bytes = encode({MessageKind::Set, "key", "value"});
  std::string received = bytes.substr(0, bytes.size() - 1);
  EXPECT_FALSE(takeMessage(received));
  EXPECT_THROW(takeMessage(received, bytes.size() - 1), RunError);
  received = bytes + "next";
  EXPECT_EQ(takeMessage(received)->value, "value");
  EXPECT_EQ(received, "next");
}

} // namespace
} // namespace acc::test
