#include "acc/Target/Hardware.h"

#include "acc/Support/Error.h"
#include "acc/Support/Json.h"
#include "acc/Support/Text.h"

#include <cmath>
#include <ranges>

namespace acc {

static auto figuresOf(auto &hardware) {
  return std::map<std::string, decltype(&hardware.flops)>{
      {"flops", &hardware.flops},
      {"flops_16_bit", &hardware.narrowFlops},
      {"flops_fp8", &hardware.fp8Flops},
      {"memory_bytes", &hardware.memoryBytes},
      {"memory_bandwidth", &hardware.memoryBandwidth},
      {"host_bandwidth", &hardware.hostBandwidth},
      {"disk_bandwidth", &hardware.diskBandwidth},
      {"launch_latency", &hardware.launchSeconds},
      {"devices_per_machine", &hardware.devicesPerMachine},
      {"link_bandwidth", &hardware.inside.bytes},
      {"link_latency", &hardware.inside.latency},
      {"network_bandwidth", &hardware.between.bytes},
      {"network_latency", &hardware.between.latency}};
}

std::string Hardware::figures() const {
  Json all;
  for (const auto &[key, figure] : figuresOf(*this))
    all[key] = *figure;
  return all.dump();
}

void Hardware::setFigures(std::string_view json) {
  constexpr double largest = 1e18;
  auto known = figuresOf(*this);
  Json given = Json::parse(json);
  for (const auto &[key, value] : given.items()) {
    if (!known.contains(key)) {
      std::string names = "like";
      for (const auto &figure : known)
        names += ", " + figure.first;
      throw InputError(text("'", key, "' is none of ", names));
    }
    if (!value.is_number() || value <= 0 || value > largest)
      throw InputError(text(key, " must be a positive number"));
    *known[key] = value;
  }
}

/// Adding the two, instead of taking the larger, stands for the lower rates of small products.
double Hardware::productSeconds(double flopCount, double bytes, int64_t operandBits) const {
  double rate = operandBits == 8 ? fp8Flops : operandBits == 16 ? narrowFlops : flops;
  return launchSeconds + flopCount / rate + bytes / memoryBandwidth;
}

double Hardware::kernelSeconds(double flopCount, double bytes) const {
  // Elementwise code has no fused multiply-adds to speak of, and has exponentials.
  constexpr double slowness = 4;
  return launchSeconds + std::max(slowness * flopCount / flops, bytes / memoryBandwidth);
}

double Hardware::Route::ringSeconds(double bytes) const {
  auto count = static_cast<double>(devices);
  return link.latency * std::log2(count) + bytes * (count - 1) / count / link.bytes;
}

Hardware::Route Hardware::along(std::span<const program::MeshAxis> mesh,
                                std::string_view axis) const {
  double stride = 1;
  for (const program::MeshAxis &inner : std::views::reverse(mesh)) {
    double extent = stride * static_cast<double>(inner.size);
    if (inner.name != axis) {
      stride = extent;
      continue;
    }
    if (extent <= std::ceil(devicesPerMachine))
      return {inner.size, inside};
    // The members that share a machine pool their network adapters in a ring, but not in a send.
    double together = axis == "pp" ? 1 : std::max(std::floor(devicesPerMachine / stride), 1.0);
    return {inner.size, {std::min(inside.bytes, together * between.bytes), between.latency}};
  }
  return {1, inside};
}

} // namespace acc
