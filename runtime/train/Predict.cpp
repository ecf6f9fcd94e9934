#include "train/Predict.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "device/Calls.h"
#include "state/SharedFile.h"

#include <set>

namespace acc::runtime {

using program::Output;

/// NumPy has no bfloat16, and a float32 holds each exactly.
static Element writtenAs(const Output &output) {
  return output.type == program::DType::BF16 ? Element::F32 : elementOf(output.type);
}

static program::Shape wholeShape(const Output &output, int64_t batchRows, int64_t rows) {
  program::Shape shape = output.shape;
  if (output.perRow) {
    shape[0] = shape[0] / batchRows * rows;
    return shape;
  }
  // The padding of a short batch stays out of a total, but an array might have a place for it.
  bool isTotal = program::elementCount(shape) == 1;
  int64_t leastRows = isTotal ? 1 : batchRows;
  if (rows < leastRows || rows > batchRows)
    throw InputError(text("--predict: the output '", output.name, "' ", formatShape(shape),
                          " has no row for each sample, so the data must be one batch of ",
                          batchRows, " rows, and it has ", rows, "; compile with --batch-size ",
                          rows));
  return shape;
}

Prediction::Prediction(const program::Function &function, int64_t rows) {
  std::set<std::string_view> names; // A graph may list one value twice.
  for (const Output &output : function.outputs) {
    if (!names.insert(output.name).second)
      continue;
    layout.add(output.name, writtenAs(output), wholeShape(output, function.batch.rows, rows));
    outputs.push_back(&output);
  }
}

/// Writes the rank's part of one call's output into the array whose elements lie at `start`.
static void writeOutput(const Output &output, const Fetched &fetched, const Feed &feed,
                        int64_t step, const SharedFile &file, int64_t start) {
  Element from = elementOf(output.type);
  Element to = writtenAs(output);
  auto write = [&](int64_t source, int64_t destination, int64_t count) {
    int64_t size = traits(from).bytes;
    std::span<const std::byte> bytes = fetched.bytes(output.offset + source * size, count * size);
    std::vector<std::byte> widened;
    if (from != to) {
      widened.resize(count * traits(to).bytes);
      convert(from, {reinterpret_cast<const char *>(bytes.data()), bytes.size()}, to,
              widened.data());
      bytes = widened;
    }
    file.write(start + destination * traits(to).bytes, bytes);
  };

  if (!output.perRow)
    return write(0, 0, program::elementCount(output.shape));
  const program::BatchLayout &batch = feed.function.batch;
  int64_t rowSize = program::elementCount(output.shape) / batch.rows;
  // In each micro-batch, the rank's real rows are adjacent, and come first.
  for (int64_t first = 0; first < feed.slots(); first += batch.localRows) {
    int64_t rows = 0;
    while (rows < batch.localRows && feed.positionOf(step, first + rows))
      ++rows;
    if (rows > 0)
      write(first * rowSize, feed.batches.row(step, *feed.positionOf(step, first)) * rowSize,
            rows * rowSize);
  }
}

void Prediction::write(Device &device, const Feed &feed, Job &job,
                       const std::filesystem::path &path) const {
  SharedFile file(job, path);
  callSteps(device, feed, 1, feed.batches.steps(), [&](int64_t step, const Fetched &fetched) {
    if (auto fault = fetched.fault())
      throw RunError(text("in batch ", step, " of the prediction, ", *fault));
    SharedFile::Turn turn(file);
    for (size_t index = 0; index < outputs.size(); ++index)
      if (outputs[index]->perRow ? feed.ownsRows() : job.leads())
        writeOutput(*outputs[index], fetched, feed, step, file, layout.elementsAt(index));
  });
  job.barrier();
  if (job.leads())
    layout.pack(file, path);
  job.barrier(); // No rank may remove the elements before that.
}

} // namespace acc::runtime
