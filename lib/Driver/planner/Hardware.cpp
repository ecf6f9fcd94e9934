#include "Hardware.h"

#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Gpus.h"
#include "acc/Support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

#include <cmath>
#include <thread>
#include <unistd.h>

namespace acc {

namespace {

namespace json = llvm::json;

/// From a data sheet: dense TFLOP/s, GiB, and GB/s in one direction.
struct Gpu {
  std::string_view name, arch;
  double fp32, narrow, fp8, memory, bandwidth, link, host, network;
};

/// In order of architecture. The first of each is its usual one.
constexpr std::array<Gpu, 13> gpus{{{"a100", "sm_80", 19.5, 312, 312, 80, 2039, 300, 32, 25},
                                    {"a100-40gb", "sm_80", 19.5, 312, 312, 40, 1555, 300, 32, 25},
                                    {"a10", "sm_86", 31, 125, 125, 24, 600, 16, 32, 3},
                                    {"l40s", "sm_89", 91, 362, 733, 48, 864, 16, 32, 6},
                                    {"l4", "sm_89", 30, 121, 242, 24, 300, 16, 32, 3},
                                    {"rtx4090", "sm_89", 82, 165, 330, 24, 1008, 12, 32, 1},
                                    {"h100", "sm_90", 67, 989, 1979, 80, 3350, 450, 64, 50},
                                    {"h200", "sm_90", 67, 989, 1979, 141, 4800, 450, 64, 50},
                                    {"b200", "sm_100", 75, 2250, 4500, 180, 8000, 900, 64, 50},
                                    {"b300", "sm_103", 75, 2250, 4500, 268, 8000, 900, 64, 100},
                                    {"rtx5090", "sm_120", 105, 209, 419, 32, 1792, 32, 64, 1},
                                    {"rtx-pro-6000", "sm_120", 125, 503, 1007, 96, 1792, 64, 64, 6},
                                    {"gb10", "sm_121", 31, 104, 208, 120, 273, 25, 273, 25}}};

Hardware describe(const Gpu &gpu) {
  constexpr double flops = 0.75e12, bytes = 0.8e9;
  // The driver and the libraries' code take the rest.
  constexpr double usableBytes = 0.95 * (1 << 30);
  return {.name = std::string(gpu.name),
          .flops = gpu.fp32 * flops,
          .narrowFlops = gpu.narrow * flops,
          .fp8Flops = gpu.fp8 * flops,
          .memoryBandwidth = gpu.bandwidth * bytes,
          .hostBandwidth = gpu.host * bytes,
          .launchSeconds = 2e-6,
          .memoryBytes = std::llround(gpu.memory * usableBytes),
          .devicesPerMachine = 8,
          .inside = {gpu.link * bytes, 5e-6},
          .between = {gpu.network * bytes, 15e-6}};
}

/// Ranks that share this machine's cores and memory, or those of several like it.
Hardware describeCpu(const ProgramOptions &options) {
  int64_t ranks = *options.devices / options.machines.value_or(1);
  double cores = std::max(std::thread::hardware_concurrency(), 1U) / static_cast<double>(ranks);
  double flops = cores * (options.arch == "x86-64-v4" ? 150e9 : 80e9);
  // A few cores saturate the memory.
  double bandwidth = std::min(cores, std::sqrt(cores)) * 20e9;
  return {.name = "cpu",
          .flops = flops,
          .narrowFlops = flops,
          .fp8Flops = flops,
          .memoryBandwidth = bandwidth,
          .hostBandwidth = bandwidth / 2,
          .launchSeconds = 1e-6,
          .memoryBytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE) / ranks,
          .devicesPerMachine = ranks,
          .inside = {3.5e9, 10e-6, /*allReduceFactor=*/1.4},
          .between = {1e9, 100e-6},
          .overlaps = false};
}

std::optional<Hardware> findPreset(std::string_view name, const ProgramOptions &options) {
  if (name == "cpu")
    return describeCpu(options);
  const auto *found = std::ranges::find(gpus, name, &Gpu::name);
  return found != gpus.end() ? std::optional(describe(*found)) : std::nullopt;
}

Hardware usualPreset(const ProgramOptions &options) {
  if (options.target != "cuda")
    return describeCpu(options);
  // Of the latest architecture that is no later: the GPU nearest in memory to the one found.
  auto distance = [&](const Gpu &gpu) {
    int older = capabilityOf(options.arch) - capabilityOf(gpu.arch);
    double found = static_cast<double>(options.gpuBytes.value_or(0)) / (1 << 30);
    return std::tuple(older < 0, older, options.gpuBytes ? std::abs(gpu.memory - found) : 0);
  };
  return describe(std::ranges::min(gpus, {}, distance));
}

std::string presetNames() {
  std::string names = "cpu";
  for (const Gpu &gpu : gpus)
    names += text(", ", gpu.name);
  return names;
}

void applyFigures(const json::Object &file, Hardware &hardware) {
  auto memory = static_cast<double>(hardware.memoryBytes);
  auto devices = static_cast<double>(hardware.devicesPerMachine);
  std::map<std::string, double *> figures{{"flops", &hardware.flops},
                                          {"flops_16_bit", &hardware.narrowFlops},
                                          {"flops_fp8", &hardware.fp8Flops},
                                          {"memory_bytes", &memory},
                                          {"memory_bandwidth", &hardware.memoryBandwidth},
                                          {"host_bandwidth", &hardware.hostBandwidth},
                                          {"launch_latency", &hardware.launchSeconds},
                                          {"devices_per_machine", &devices},
                                          {"link_bandwidth", &hardware.inside.bytes},
                                          {"link_latency", &hardware.inside.latency},
                                          {"network_bandwidth", &hardware.between.bytes},
                                          {"network_latency", &hardware.between.latency}};
  for (const auto &[key, value] : file) {
    if (key == "like")
      continue;
    auto figure = figures.find(key.str());
    if (figure == figures.end()) {
      std::vector<std::string> known{"like"};
      llvm::append_range(known, llvm::make_first_range(figures));
      throw InputError(text("'", key.str(), "' is none of ", join(known, ", ")));
    }
    constexpr double largest = 1e18;
    *figure->second = value.getAsNumber().value_or(0);
    if (*figure->second <= 0 || *figure->second > largest)
      throw InputError(text(key.str(), " must be a positive number"));
  }
  hardware.memoryBytes = std::llround(memory);
  hardware.devicesPerMachine = std::llround(std::ceil(devices));
}

Hardware readFile(const ProgramOptions &options) {
  if (std::error_code missing; !std::filesystem::exists(options.hardware, missing))
    throw InputError("it is neither a file nor one of " + presetNames());
  llvm::Expected<json::Value> parsed = json::parse(MappedFile(options.hardware).bytes());
  if (!parsed)
    throw InputError("it is not JSON: " + llvm::toString(parsed.takeError()));
  const json::Object *file = parsed->getAsObject();
  if (!file)
    throw InputError("it must hold one JSON object");
  std::optional<Hardware> hardware = usualPreset(options);
  if (const json::Value *like = file->get("like"))
    hardware = findPreset(like->getAsString().value_or(""), options);
  if (!hardware)
    throw InputError("'like' must be one of " + presetNames());
  hardware->name = std::filesystem::path(options.hardware).filename();
  applyFigures(*file, *hardware);
  return *hardware;
}

} // namespace

Hardware Hardware::of(const ProgramOptions &options) {
  std::optional<Hardware> hardware =
      options.hardware.empty() ? usualPreset(options) : findPreset(options.hardware, options);
  try {
    if (!hardware)
      hardware = readFile(options);
  } catch (const InputError &error) {
    throw InputError(text("--hardware ", options.hardware, ": ", error.what()));
  }
  if (options.machines)
    hardware->devicesPerMachine = std::max<int64_t>(*options.devices / *options.machines, 1);
  return *hardware;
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

Hardware::Route Hardware::along(const Mesh &mesh, llvm::StringRef axis) const {
  int64_t stride = 1;
  for (auto [name, size] :
       {std::pair("tp", mesh.tp), {"fsdp", mesh.fsdp}, {"dp", mesh.dp}, {"pp", mesh.pp}}) {
    if (axis != name) {
      stride *= size;
      continue;
    }
    if (stride * size <= devicesPerMachine)
      return {size, inside};
    // The members that share a machine pool their network adapters in a ring, but not in a send.
    int64_t together = axis == "pp" ? 1 : std::max<int64_t>(devicesPerMachine / stride, 1);
    return {
        size,
        {std::min(inside.bytes, static_cast<double>(together) * between.bytes), between.latency}};
  }
  return {1, inside};
}

} // namespace acc
