#include "ToyJob.h"
#include "acc/Program/Bundle.h"
#include "acc/Program/Relocation.h"
#include "acc/Support/Hash.h"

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

TEST(Relocation, MovesStateAndNothingElse) {
  Attention attention{.bias = Strided{2 * stateSpacing + 8, {5, 1}}};
  Function function;
  function.instructions = {{Repeat{3, {{Launch{0, {256, stateSpacing}}}, {attention}}}}};
  function.instructions[0].flops = stateSpacing;

  Function moved = relocate(function, std::array<Offset, 2>{1024, 4096});
  const std::vector<Instruction> &body = std::get<Repeat>(moved.instructions[0].action).body;
  EXPECT_THAT(std::get<Launch>(body[0].action).arguments, ElementsAre(256, 1024));
  EXPECT_EQ(std::get<Attention>(body[1].action).bias->offset, 4104);
  EXPECT_EQ(moved.instructions[0].flops, stateSpacing);
}

TEST(Serialization, NoticesAnyDamage) {
  std::string bytes = serialize(toyProgram(1));
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 1;
    EXPECT_THROW(deserialize(flipped), InputError);
    EXPECT_THROW(deserialize(bytes.substr(0, i)), InputError);
  }
  bytes[8] = 99;
  EXPECT_THAT([&] { deserialize(bytes); }, refuses("has format 99"));
}

// The hash is of what the first release wrote, whose executables still ask for that format.
TEST(Serialization, StillWritesAndReadsFormat1) {
  Function function{.arenaBytes = 512, .kernels = {{"map_0", {1, 2, 3}, 1, 2, 32}}};
  function.instructions = {
      {Matmul{1, 2, 3, 4}, "product"},
      {Convolution{.groups = 2, .inputShape = {1, 2, 3}}, "convolution"},
      {Attention{.heads = 2, .gradient = Attention::Gradient{{}, 1, 2, 3}}, "attention"},
      {Repeat{2, {{Launch{0, {256}}, "inner"}}}, "loop"}};
  Program program{.target = "cpu", .mesh = {{"dp", 2}}, .train = function};

  std::string bytes = serialize(program, 1);
  EXPECT_EQ(hashBytes(bytes), 0xd30c9085dcc7885dU);
  EXPECT_EQ(formatOf(bytes), 1);
  EXPECT_EQ(serialize(deserialize(bytes)), serialize(program));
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
