// The machine that times are predicted for.
#pragma once

#include "../Options.h"

namespace acc {

/// Rates are per second and per device, and are those that are reached, not the data sheet's.
struct Hardware {
  struct Link {
    double bytes = 0, latency = 0;
    /// An all-reduce takes this many times as long as a gather. Through shared memory it is less
    /// than two, since its second half finds the sums in the cache.
    double allReduceFactor = 2;
  };

  std::string name;
  /// Of matrix products in fp32, in 16 bits and in fp8.
  double flops = 0, narrowFlops = 0, fp8Flops = 0;
  double memoryBandwidth = 0, hostBandwidth = 0;
  /// What any kernel or library call takes at least.
  double launchSeconds = 0;
  int64_t memoryBytes = 0, devicesPerMachine = 1;
  Link inside, between;
  /// Otherwise communication takes the cores that would compute.
  bool overlaps = true;

  /// That of --hardware, or else the usual one for --arch. Throws InputError.
  static Hardware of(const ProgramOptions &options);

  double productSeconds(double flopCount, double bytes, int64_t operandBits) const;
  double kernelSeconds(double flopCount, double bytes) const;

  /// The way along one axis of a mesh.
  struct Route {
    int64_t devices = 1;
    Link link;

    /// To gather or reduce-scatter a tensor of `bytes` in all.
    double ringSeconds(double bytes) const;
    double sendSeconds(double bytes) const { return link.latency + bytes / link.bytes; }
  };
  Route along(const Mesh &mesh, llvm::StringRef axis) const;
};

} // namespace acc
