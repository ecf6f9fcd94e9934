#include "Feed.h"

#include "Mesh.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <cmath>
#include <cstring>

namespace acc::runtime {

Feed::Feed(const program::Function &function, const Dataset &dataset, const Batches &batches,
           const Options &options, std::span<const program::MeshAxis> mesh, int64_t rank)
    : function(function), batches(batches), dataset(dataset), options(options), mesh(mesh),
      rank(rank), rows({function.batch.microRows}, function.batch.splits, mesh, rank) {}

void Feed::fill(int64_t step, std::span<std::byte> region) const {
  dataset.requireUnchanged(); // To read past the end of a file that has shrunk would be fatal.
  for (const program::Input &input : function.inputs)
    writeRows(input, step, region.data() + (input.offset - function.feed.offset));
  dataset.requireUnchanged();
  writeScalars(step, /*knownSkips=*/0, region);
}

std::optional<int64_t> Feed::positionOf(int64_t step, int64_t slot) const {
  const program::BatchLayout &layout = function.batch;
  int64_t local = slot % layout.localRows;
  int64_t position = slot / layout.localRows * layout.microRows + rows.start[0] + local;
  if (local >= rows.extent[0] || position >= batches.size(step))
    return std::nullopt;
  return position;
}

void Feed::writeRows(const program::Input &input, int64_t step, std::byte *destination) const {
  int64_t rowBytes = program::elementCount(input.rowShape) * program::byteSize(input.type);
  // A slot with no row of its own repeats the last one that was real.
  int64_t lastReal = 0;
  for (int64_t slot = 0; slot < slots(); ++slot) {
    lastReal = positionOf(step, slot).value_or(lastReal);
    dataset.readRow(input, batches.row(step, lastReal), destination + slot * rowBytes);
  }
}

void Feed::writeScalars(int64_t step, int64_t knownSkips, std::span<std::byte> region) const {
  auto rateAfter = [&](int64_t skips) {
    return learningRate(options, std::max<int64_t>(step - skips, 1), batches.steps());
  };
  const std::map<std::string_view, double> reals{
      {"lr", rateAfter(knownSkips)},
      {"lr_after_skip", rateAfter(knownSkips + 1)},
      {"loss_scale", options.lossScale.value_or(usualLossScale)},
      {"loss_scale_window", options.lossScaleWindow.value_or(usualLossScaleWindow)},
      {"weight_decay", options.weightDecay},
      {"momentum", options.momentum},
      {"beta1", options.betas[0]},
      {"beta2", options.betas[1]},
      {"eps", options.eps},
      {"max_grad_norm", options.clipGradNorm.value_or(INFINITY)}};
  std::map<std::string, int64_t> integers{{"step", step},
                                          {"known_skips", knownSkips},
                                          {"seed", options.seed},
                                          {"valid_rows", batches.size(step)}};
  for (int64_t axis = 0; axis < std::ssize(mesh); ++axis)
    integers[text(program::positionPrefix, mesh[axis].name)] = axisPosition(mesh, axis, rank);

  for (const program::Scalar &scalar : function.scalars) {
    std::byte *destination = region.data() + scalar.offset - function.feed.offset;
    auto write = [&](auto value) { std::memcpy(destination, &value, sizeof value); };
    if (scalar.type == program::DType::F32 && reals.contains(scalar.name))
      write(static_cast<float>(reals.at(scalar.name)));
    else if (scalar.type == program::DType::F64 && reals.contains(scalar.name))
      write(reals.at(scalar.name));
    else if (scalar.type == program::DType::I64 && integers.contains(scalar.name))
      write(integers.at(scalar.name));
    else
      throw RunError(text("the program asks for the ", program::name(scalar.type), " scalar '",
                          scalar.name, "', which the runtime does not have"));
  }
}

} // namespace acc::runtime
