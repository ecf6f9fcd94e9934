#include "Feed.h"

#include "Mesh.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <cmath>
#include <cstring>

namespace acc::runtime {

Feed::Feed(const program::Program &program, const Options &options, const Dataset &dataset,
           const Batches &batches, int64_t rank)
    : program(program), options(options), dataset(dataset), batches(batches), rank(rank),
      rows({program.train->batch.microRows}, program.train->batch.splits, program.mesh, rank) {}

void Feed::fill(int64_t step, std::span<std::byte> region) const {
  for (const program::Input &input : program.train->inputs)
    writeRows(input, step, region.data() + input.offset - program.train->feed.offset);
  writeScalars(step, region);
}

void Feed::writeRows(const program::Input &input, int64_t step, std::byte *destination) const {
  const program::BatchLayout &layout = program.train->batch;
  int64_t rowBytes = program::elementCount(input.rowShape) * program::byteSize(input.type);
  // A slot with no row of its own repeats the last one that was real.
  int64_t lastReal = 0;
  for (int64_t microBatch = 0; microBatch < layout.microBatches; ++microBatch) {
    for (int64_t slot = 0; slot < layout.localRows; ++slot, destination += rowBytes) {
      int64_t position = microBatch * layout.microRows + rows.start[0] + slot;
      if (slot < rows.extent[0] && position < batches.size(step))
        lastReal = position;
      dataset.readRow(input, batches.row(step, lastReal), destination);
    }
  }
}

void Feed::writeScalars(int64_t step, std::span<std::byte> region) const {
  const std::map<std::string_view, float> reals{
      {"lr", learningRate(options, step, batches.steps())},
      {"weight_decay", options.weightDecay},
      {"momentum", options.momentum},
      {"beta1", options.betas[0]},
      {"beta2", options.betas[1]},
      {"eps", options.eps},
      {"max_grad_norm", options.clipGradNorm.value_or(INFINITY)}};
  std::map<std::string, int64_t> integers{
      {"step", step}, {"seed", options.seed}, {"valid_rows", batches.size(step)}};
  for (int64_t axis = 0; axis < std::ssize(program.mesh); ++axis)
    integers[text(program::positionPrefix, program.mesh[axis].name)] =
        axisPosition(program.mesh, axis, rank);

  for (const program::Scalar &scalar : program.train->scalars) {
    std::byte *destination = region.data() + scalar.offset - program.train->feed.offset;
    if (scalar.type == program::DType::F32 && reals.contains(scalar.name))
      std::memcpy(destination, &reals.at(scalar.name), sizeof(float));
    else if (scalar.type == program::DType::I64 && integers.contains(scalar.name))
      std::memcpy(destination, &integers.at(scalar.name), sizeof(int64_t));
    else
      throw RunError(text("the program asks for the ", program::name(scalar.type), " scalar '",
                          scalar.name, "', which the runtime does not have"));
  }
}

} // namespace acc::runtime
