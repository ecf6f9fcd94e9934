#include "planner/Presets.h"

#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Json.h"
#include "acc/Support/Text.h"
#include "acc/Target/Gpus.h"

#include <cmath>
#include <thread>
#include <unistd.h>

namespace acc {

namespace {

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
          .memoryBytes = gpu.memory * usableBytes,
          .devicesPerMachine = 8,
          .inside = {gpu.link * bytes, 5e-6},
          .between = {gpu.network * bytes, 15e-6}};
}

double ranksOnMachine(const ProgramOptions &options) {
  return static_cast<double>(options.devices.value_or(1)) /
         static_cast<double>(options.machines.value_or(1));
}

/// Ranks of that many cores each, which share this machine's memory, or that of several like it.
Hardware describeCpu(const ProgramOptions &options, double cores) {
  double ranks = ranksOnMachine(options);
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
          .memoryBytes =
              static_cast<double>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)) / ranks,
          .devicesPerMachine = ranks,
          .inside = {3.5e9, 10e-6, /*allReduceFactor=*/1.4},
          .between = {1e9, 100e-6},
          .overlaps = false};
}

std::optional<Hardware> findPreset(std::string_view name, const ProgramOptions &options,
                                   double cores) {
  if (name == "cpu")
    return describeCpu(options, cores);
  const auto *found = std::ranges::find(gpus, name, &Gpu::name);
  return found != gpus.end() ? std::optional(describe(*found)) : std::nullopt;
}

Hardware usualPreset(const ProgramOptions &options, double cores) {
  if (capabilityOf(options.arch) == 0)
    return describeCpu(options, cores);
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

Hardware readFile(const ProgramOptions &options, double cores) {
  if (std::error_code missing; !std::filesystem::exists(options.hardware, missing))
    throw InputError("it is neither a file nor one of " + presetNames());
  Json file;
  try {
    file = Json::parse(MappedFile(options.hardware).bytes());
  } catch (const Json::exception &error) {
    throw InputError(text("it is not JSON: ", error.what()));
  }
  if (!file.is_object())
    throw InputError("it must hold one JSON object");
  std::optional<Hardware> hardware = usualPreset(options, cores);
  if (file.contains("like"))
    hardware = findPreset(file["like"].is_string() ? file.value("like", "") : "", options, cores);
  if (!hardware)
    throw InputError("'like' must be one of " + presetNames());
  hardware->name = std::filesystem::path(options.hardware).filename();
  file.erase("like");
  hardware->setFigures(file.dump());
  return *hardware;
}

Hardware find(const ProgramOptions &options, double cores) {
  std::optional<Hardware> hardware = options.hardware.empty()
                                         ? usualPreset(options, cores)
                                         : findPreset(options.hardware, options, cores);
  try {
    if (!hardware)
      hardware = readFile(options, cores);
  } catch (const InputError &error) {
    throw InputError(text("--hardware ", options.hardware, ": ", error.what()));
  }
  if (options.machines)
    hardware->devicesPerMachine = ranksOnMachine(options);
  if (!options.offloadFolder.empty())
    hardware->hostBandwidth = std::min(hardware->hostBandwidth, hardware->diskBandwidth);
  return *hardware;
}

} // namespace

Hardware hardwareOf(const ProgramOptions &options) {
  return find(options, std::max(std::thread::hardware_concurrency(), 1U) / ranksOnMachine(options));
}

Hardware hardwareToScheduleFor(const ProgramOptions &options) { return find(options, 1); }

} // namespace acc
