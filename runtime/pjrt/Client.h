// The plugin's devices on this machine, one for each of its ranks.
#pragma once

#include "device/Device.h"
#include "pjrt/Plugin.h"

namespace acc::runtime::pjrt {

using Tensor = program::Computation::Tensor;

/// Everything here throws PluginError. Any thread may call it.
class Client {
public:
  /// The first rank of each machine makes one, and all at once. Throws InputError if the plugin has
  /// too few devices.
  Client(const program::Program &program, const Placement &placement, Store *store);

  Executable compile(const program::Computation &computation) const;
  Buffer upload(int64_t localRank, const Tensor &tensor, const std::byte *data) const;
  /// `data` is complete when the event is.
  static Event download(const Buffer &buffer, const Tensor &tensor, std::byte *data);

private:
  void create(const std::vector<abi::Option> &options);
  void assignDevices(const Placement &placement, Store *store);

  /// For the plugin's own threads.
  std::unique_ptr<Store> table;
  std::unique_ptr<abi::Client, Destroyer<abi::DestroyClient>> client;
  std::string platform;
  std::span<abi::Device *const> devices;
  /// The plugin's number for each rank's device.
  std::vector<int64_t> assignment;
};

} // namespace acc::runtime::pjrt
