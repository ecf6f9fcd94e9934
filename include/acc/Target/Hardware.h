// The machine that times are predicted for.
#pragma once

#include "acc/Program/Program.h"

#include <span>

namespace acc {

/// Rates are per second and per device, and are those that are reached, not the data sheet's. The
/// defaults are a data-centre GPU on a modest link.
struct Hardware {
  struct Link {
    double bytes = 100e9, latency = 15e-6;
    /// An all-reduce takes this many times as long as a gather. Through shared memory it is less
    /// than two, since its second half finds the sums in the cache.
    double allReduceFactor = 2;
  };

  std::string name;
  /// Of matrix products in fp32, in 16 bits and in fp8.
  double flops = 50e12, narrowFlops = 600e12, fp8Flops = 1200e12;
  double memoryBandwidth = 2.5e12, hostBandwidth = 25e9;
  /// A device's share of the machine's disks.
  double diskBandwidth = 3e9;
  /// What any kernel or library call takes at least.
  double launchSeconds = 2e-6;
  double memoryBytes = 80e9, devicesPerMachine = 8;
  Link inside, between;
  /// Otherwise communication takes the cores that would compute.
  bool overlaps = true;

  /// The figures as a JSON object, with the keys of a file for --hardware.
  std::string figures() const;
  /// Takes over those that such an object has. Throws InputError.
  void setFigures(std::string_view json);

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
  Route along(std::span<const program::MeshAxis> mesh, std::string_view axis) const;
};

} // namespace acc
