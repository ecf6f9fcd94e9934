#include "state/OnnxModel.h"
#include "Fixtures.h"

namespace acc::test {
namespace {

using namespace runtime;
using namespace std::string_literals;

/// A graph with `large`, float32 state that ONNX has as float64, and `small`, which is not state.
class Onnx : public testing::Test {
protected:
  std::vector<OnnxModel::File> layOut(int64_t mostBytes) {
    program::BundleWriter writer(folder / "bundle", folder.write("runtime", "code"));
    writer.add(program::section::onnxModel, "graph");
    writer.add("onnx-tensor:large", "\x08\x80\x01\x10\x0b"); // dims: 128, data_type: DOUBLE
    writer.add("onnx-tensor:small", "\x10\x01");             // data_type: FLOAT
    writer.add("weight:small", "1234");
    writer.commit();
    return OnnxModel(program, std::make_shared<program::Bundle>(folder / "bundle"))
        .layOut("m", mostBytes);
  }

  /// With the state's values as question marks.
  static std::string contents(const OnnxModel::File &file) {
    std::string bytes(file.bytes, '?');
    for (const auto &[position, part] : file.parts)
      if (const auto *known = std::get_if<Bytes>(&part))
        known->view().copy(&bytes[position], known->view().size());
    return bytes;
  }

  const std::string smallRecord = "\x3a\x0a\x2a\x08\x10\x01\x4a\x04"s + "1234";
  Folder folder;
  program::Program program{.state = {{.name = "tied", .shape = {128}, .aliases = {"large"}}}};
};

TEST_F(Onnx, FollowsTheGraphWithARecordForEachTensor) {
  std::vector<OnnxModel::File> files = layOut(INT32_MAX);
  ASSERT_EQ(files.size(), 1);
  EXPECT_EQ(contents(files[0]), "graph\x3a\x8b\x08\x2a\x88\x08\x08\x80\x01\x10\x0b\x4a\x80\x08" +
                                    std::string(1024, '?') + smallRecord);
}

TEST_F(Onnx, MovesLargeTensorsOutPastTheLimit) {
  std::vector<OnnxModel::File> files = layOut(1024);
  ASSERT_EQ(files.size(), 2);
  EXPECT_EQ(files[0].name, "m.data");
  EXPECT_EQ(contents(files[0]), std::string(1024, '?'));
  EXPECT_EQ(contents(files[1]),
            text("graph\x3a\x3a\x2a\x38\x08\x80\x01\x10\x0b",
                 "\x6a\x12\x0a\x08location\x12\x06m.data", "\x6a\x0b\x0a\x06offset\x12\x01", 0,
                 "\x6a\x0e\x0a\x06length\x12\x04", 1024, "\x70\x01", smallRecord));
}

} // namespace
} // namespace acc::test
