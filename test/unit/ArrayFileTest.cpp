#include "../fuzz/ReadArrays.h"
#include "Fixtures.h"
#include "data/Array.h"

#include <cmath>
#include <random>

namespace acc::test {
namespace {

using namespace runtime;
using program::DType;

const std::string sixFloats = bytesOf(counting<float>(6));

std::string safetensors(const std::string &header) {
  return bytesOf<uint64_t>({header.size()}) + header + sixFloats;
}

/// Files in every format, each holding `x`, a 2x3 array of `sixFloats`.
std::map<std::string, std::string> samples() {
  std::map<std::string, std::string> members{{"x.npy", npy("<f4", "(2, 3)", sixFloats)},
                                             {"notes.npy", npy("|O", "(1,)", "pickled")}};
  return {{"stored.npz", zip(members)},
          {"deflated.npz", zip(members, {.deflated = true})},
          {"zip64.npz", zip(members, {.zip64 = true})},
          {"plain.safetensors", safetensors(R"({"__metadata__": {},
              "x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}})")}};
}

TEST(ArrayFile, ReadsEveryFormat) {
  Folder folder;
  folder.write("arrays/x.npy", npy("<f4", "(2, 3)", sixFloats));
  for (const auto &[name, bytes] : samples())
    folder.write(name, bytes);
  for (const std::string &name : folder.list()) {
    Array array = openArrays(folder / name).at("x")();
    EXPECT_EQ(array.element, Element::F32) << name;
    EXPECT_THAT(array.shape, ElementsAre(2, 3)) << name;
    EXPECT_EQ(array.bytes.view(), sixFloats) << name;
  }
}

TEST(ArrayFile, InflatesMoreThanOnePiece) {
  Folder folder;
  std::string elements = bytesOf(randomFloats(700'000, 1));
  std::string archive = zip({{"x.npy", npy("<f4", "(700000,)", elements)}}, {.deflated = true});
  EXPECT_TRUE(openArrays(folder.write("a.npz", archive)).at("x")().bytes.view() == elements);
}

TEST(ArrayFile, ReordersColumnMajorArrays) {
  Array array = readNpy("x", Bytes(npy("<f4", "(2, 3)", sixFloats, /*columnMajor=*/true)));
  EXPECT_THAT(valuesOf<float>(array.bytes.view()), ElementsAre(0, 2, 4, 1, 3, 5));
}

TEST(ArrayFile, SwapsBigEndianBytes) {
  Array array = readNpy("x", Bytes(npy(">u2", "(2,)", "\1\2\3\4")));
  EXPECT_THAT(valuesOf<uint16_t>(array.bytes.view()), ElementsAre(0x0102, 0x0304));
}

TEST(ArrayFile, LimitsNestingButNotNames) {
  auto read = [](const std::string &header) {
    return readSafetensors("a", Bytes(safetensors(header)));
  };
  std::string open(99, '[');
  EXPECT_THAT([&] { read(text(R"({"x": )", open, std::string(99, ']'), '}')); },
              refuses("not a .safetensors file"));
  EXPECT_THAT(namesIn(read(text(R"({"\")", open, R"(": {}})"))), ElementsAre('"' + open));
}

TEST(ArrayFile, RefusesEveryTruncation) {
  Folder folder;
  for (const auto &[name, bytes] : samples())
    for (size_t length = 0; length < bytes.size(); ++length)
      EXPECT_THAT([&] { openArrays(folder.write(name, bytes.substr(0, length))).at("x")(); },
                  refuses(name));
}

TEST(ArrayFile, StaysInBoundsWhateverByteIsDamaged) {
  Folder folder;
  for (const auto &[name, bytes] : samples()) {
    for (size_t i = 0; i < 2 * bytes.size(); ++i) {
      std::string damaged = bytes;
      damaged[i / 2] = i % 2 == 0 ? '\xff' : '9';
      try {
        ArrayFile file = openArrays(folder.write(name, damaged));
        if (file.contains("x"))
          EXPECT_EQ(file.at("x")().bytes.view().size(), sixFloats.size());
      } catch (const InputError &error) {
        EXPECT_THAT(error.what(), HasSubstr(name));
      }
    }
  }
}

TEST(ArrayFile, SurvivesSeededDamage) {
  std::string array = npy(">f4", "(2, 3)", sixFloats, /*columnMajor=*/true);
  std::vector<std::pair<std::string, std::string>> files{
      {".npy", array},
      {".npz", zip({{"x.npy", array}}, {.deflated = true})},
      {".npz", zip({{"x.npy", array}}, {.zip64 = true})},
      {".safetensors", samples().at("plain.safetensors")}};
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): the test must repeat.
  for (const auto &[format, bytes] : files) {
    ASSERT_TRUE(readArrays(format, bytes));
    std::array<int, 2> outcomes{};
    for (int attempt = 0; attempt < 1000; ++attempt) {
      std::string damaged = bytes;
      for (int edit = 0; edit <= attempt % 3; ++edit)
        damaged.replace(random() % damaged.size(), attempt % 2 == 0 ? 1 : random() % 3, 1,
                        bytes[random() % bytes.size()]);
      ++outcomes.at(readArrays(format, damaged) ? 1 : 0);
    }
    EXPECT_THAT(outcomes, testing::Each(testing::Gt(0))) << format;
  }
}

TEST(ArrayFile, RefusesHeadersThatLie) {
  auto reading = [](const std::string &type, const std::string &shape) {
    return [=] { readNpy("x", Bytes(npy(type, shape, sixFloats))); };
  };
  EXPECT_THAT(reading("<f4", "(7,)"), refuses("takes 28 bytes, and it has 24"));
  EXPECT_THAT(reading("<f4", "(-2, -3)"), refuses("impossible shape"));
  EXPECT_THAT(reading("<f4", "(4611686018427387910,)"), refuses("impossible shape"));
  EXPECT_THAT(reading("<f4", "(0, 4611686018427387910, 4)"), refuses("impossible shape"));
  EXPECT_THAT(reading("<c8", "(3,)"), refuses("has the type <c8"));

  Folder folder;
  std::string path = folder.write("a.safetensors", safetensors(R"({"number": 1,
      "past": {"dtype": "F32", "shape": [6], "data_offsets": [4, 28]},
      "negative": {"dtype": "F32", "shape": [6], "data_offsets": [-4, 20]}})"));
  for (const auto &[name, read] : openArrays(path))
    EXPECT_THAT(read, refuses(text('\'', name, '\'')));
}

template <typename To, typename From>
std::vector<To> converted(Element from, const std::vector<From> &values, DType to) {
  std::vector<To> result(values.size());
  if (auto value = convert(from, bytesOf(values), elementOf(to),
                           reinterpret_cast<std::byte *>(result.data())))
    throw InputError(*value);
  return result;
}

TEST(Convert, KeepsValuesThatFit) {
  EXPECT_THAT(converted<int64_t>(Element::I8, std::vector<int8_t>{-100, 7}, DType::I64),
              ElementsAre(-100, 7));
  EXPECT_THAT(converted<uint8_t>(Element::I64, std::vector<int64_t>{0, 1}, DType::Bool),
              ElementsAre(0, 1));
  EXPECT_THAT(converted<float>(Element::F64, std::vector{0.1, -HUGE_VAL}, DType::F32),
              ElementsAre(0.1F, -INFINITY));
  EXPECT_THAT(converted<float>(Element::F16, std::vector<uint16_t>{0xc100}, DType::F32),
              ElementsAre(-2.5F));
  EXPECT_THAT(converted<float>(Element::BF16, std::vector<uint16_t>{0xc020}, DType::F32),
              ElementsAre(-2.5F));
  // Both are halfway, and go to the even neighbour.
  EXPECT_THAT(converted<uint16_t>(Element::F32, std::vector{0x1.01p0F, 0x1.03p0F}, DType::BF16),
              ElementsAre(0x3f80, 0x3f82));
}

TEST(Convert, ReportsAValueThatDoesNot) {
  EXPECT_THAT([] { converted<int32_t>(Element::I64, std::vector{1L << 31}, DType::I32); },
              refuses("2147483648"));
  EXPECT_THAT([] { converted<int64_t>(Element::U64, std::vector{UINT64_MAX}, DType::I64); },
              refuses("18446744073709551615"));
  EXPECT_THAT([] { converted<uint8_t>(Element::I32, std::vector{2}, DType::Bool); }, refuses("2"));
  EXPECT_THAT([] { converted<float>(Element::F64, std::vector{1e60}, DType::F32); },
              refuses("1e+60"));
  EXPECT_THAT([] { converted<float>(Element::I32, std::vector{(1 << 24) + 1}, DType::F32); },
              refuses("16777217"));
  EXPECT_THAT([] { converted<float>(Element::I64, std::vector{INT64_MAX}, DType::F32); },
              refuses("9223372036854775807"));
  for (double value : {0.5, 0x1p63, HUGE_VAL, std::nan("")})
    EXPECT_THROW(converted<int64_t>(Element::F64, std::vector{value}, DType::I64), InputError);
}

} // namespace
} // namespace acc::test
