#include "train/Feed.h"

#include "device/Worker.h"
#include "job/Stop.h"

#include <cmath>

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
  std::map<std::string, double> reals{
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
  Scalars{std::move(reals), std::move(integers)}.writeTo(region, function, mesh, rank);
}

void callSteps(Device &device, const Feed &feed, int64_t first, int64_t last,
               const std::function<void(int64_t, const Fetched &)> &receive) {
  // While one step is copied to the device's slot, the loader fills the other buffer with the next.
  std::array<std::vector<std::byte>, 2> staged;
  staged.fill(std::vector<std::byte>(feed.function.feed.bytes));
  Worker loader;
  auto load = [&](int64_t step) {
    return step > last ? std::future<void>()
                       : loader.submit([&, step] { feed.fill(step, staged[step % 2]); });
  };

  CallQueue calls(device);
  calls.select(feed.function);
  // Only one step's end is unknown when the next starts, and the feed has a rate for either.
  static_assert(Device::slots <= 2);
  int64_t skips = readSkippedSteps(device, feed.function);
  std::future<void> loaded = load(first);
  for (int64_t step = first; step <= last; ++step) {
    std::span<std::byte> region = calls.nextFeed();
    if (!mayStartCall()) {
      calls.finishAll();
      throw Stopped();
    }
    loaded.get();
    loaded = load(step + 1);
    std::ranges::copy(staged[step % 2], region.begin());
    if (skips > 0)
      feed.writeScalars(step, skips, region);
    calls.start([&, step](const Fetched &fetched) {
      skips += fetched.result("skipped") != 0 ? 1 : 0;
      receive(step, fetched);
    });
  }
  calls.finishAll();
}

} // namespace acc::runtime
