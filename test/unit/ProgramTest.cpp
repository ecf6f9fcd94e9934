#include "ToyJob.h"
#include "acc/Program/Binding.h"
#include "acc/Program/Bundle.h"
#include "acc/Program/CallKinds.h"
#include "acc/Program/Isolation.h"

namespace acc::test {
namespace {

using namespace program;

TEST(Serialization, KeepsNestedAndOptionalParts) {
  Program original = toyProgram(2);
  Attention attention{.scale = 0.25F, .bias = Strided{64, {0, 0, 5, 1}}};
  original.train->instructions.push_back({Repeat{3, {{attention, "inner"}}}, "outer"});

  Program copy = deserialize(serialize(original));
  EXPECT_EQ(serialize(copy), serialize(original));
  EXPECT_EQ(copy.dims, original.dims);
  const Instruction &inner = std::get<Repeat>(copy.train->instructions.back().action).body.at(0);
  EXPECT_EQ(inner.source, "inner");
  EXPECT_EQ(std::get<Attention>(inner.action).scale, 0.25F);
  EXPECT_THAT(std::get<Attention>(inner.action).bias->strides, ElementsAre(0, 0, 5, 1));
  EXPECT_FALSE(std::get<Attention>(inner.action).gradient);
}

Address inState(int64_t number, Offset offset = 0) { return {Space::State, offset, number}; }

TEST(Binding, MovesStateAndNothingElse) {
  Attention attention{.bias = Strided{inState(1, 8), {5, 1}}};
  Function function;
  function.instructions = {{Repeat{3, {{Launch{0, {256, inState(0)}}}, {attention}}}}};

  EXPECT_THAT(stateUsedBy(function), ElementsAre(0, 1));
  Function bound = bindState(function, std::array{Address(1024), Address(Space::Host, 4096)});
  const std::vector<Instruction> &body = std::get<Repeat>(bound.instructions[0].action).body;
  EXPECT_THAT(std::get<Launch>(body[0].action).arguments, ElementsAre(256, 1024));
  EXPECT_EQ(std::get<Attention>(body[1].action).bias->address, Address(Space::Host, 4104));
}

TEST(Isolation, KeepsAlignmentAndOverlapsAndPartsWhatWasApart) {
  // Both operands are halves of the rows of one state, and the product is added to another.
  Matmul product{.m = 8,
                 .n = 16,
                 .k = 8,
                 .lhs = {inState(0), false, 24},
                 .rhs = {inState(0, 32), false, 24},
                 .result = inState(1, 4),
                 .addend = inState(1, 4)};
  Instruction call{.action = product, .workspace = {1 << 20, 300}};

  EXPECT_EQ(isolate(call, {}), 1284 + 8 * 16 * 4);
  const auto &moved = std::get<Matmul>(call.action);
  EXPECT_EQ(call.workspace.offset, 0);
  EXPECT_EQ(moved.lhs.address, 512);
  EXPECT_EQ(moved.rhs.address, 544);
  EXPECT_EQ(moved.result, 1284);
  EXPECT_EQ(moved.addend, moved.result);
}

TEST(Isolation, GivesAGatherRoomForAllRanks) {
  Instruction call{Collective{
      .kind = CollectiveKind::AllGather, .count = 64, .from = inState(1), .to = inState(0)}};
  EXPECT_EQ(isolate(call, std::array{MeshAxis{"fsdp", 3}}), 4 * 256);
  EXPECT_EQ(std::get<Collective>(call.action).from, 3 * 256);
}

TEST(CallKinds, AreChosenByWholeLeadingParts) {
  std::string kind = kindOf({Attention{.width = 64, .causal = true, .dropout = 0.1F}});
  EXPECT_EQ(kind, "attention/64/causal+dropout");
  for (std::string chosen : {"attention", "attention/64", "attention/64/causal+dropout"})
    EXPECT_TRUE(namesKinds(chosen) && isAmong(kind, {&chosen, 1})) << chosen;
  for (std::string other : {"attention/6", "attention/64/causal", "matmul/bfloat16"})
    EXPECT_TRUE(namesKinds(other) && !isAmong(kind, {&other, 1})) << other;
  for (const char *word : {"", "atention", "attention/", "convolution/3x3"})
    EXPECT_FALSE(namesKinds(word)) << word;
}

TEST(Serialization, NoticesAnyDamage) {
  std::string bytes = serialize(toyProgram(1));
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 1;
    EXPECT_THROW(deserialize(flipped), InputError);
    EXPECT_THROW(deserialize(bytes.substr(0, i)), InputError);
  }
}

TEST(Bundle, FollowsTheRuntimeWithAlignedSections) {
  Folder folder;
  BundleWriter writer(folder / "bundle", folder.write("runtime", "machine code"));
  writer.add("empty", "");
  writer.add("pieces", [](AtomicFile &file) {
    file.append("one ");
    file.append("two");
  });
  writer.commit();

  Bundle bundle(folder / "bundle");
  EXPECT_TRUE(bundle.mapping().bytes().starts_with("machine code"));
  EXPECT_EQ(bundle.get("empty"), "");
  EXPECT_EQ(bundle.get("pieces"), "one two");
  EXPECT_EQ(bundle.mapping().bytes().find("one two") % 64, 0);
  EXPECT_THAT([&] { bundle.get("absent"); }, refuses("no section 'absent'"));

  std::string bytes = folder.read("bundle");
  for (size_t length = 0; length < bytes.size(); ++length)
    EXPECT_THAT([&] { Bundle(folder.write("short", bytes.substr(0, length))); },
                refuses("or is truncated"));
}

} // namespace
} // namespace acc::test
