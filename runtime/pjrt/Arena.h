// One device's memory, with addresses as on every back end. A plugin has only whole tensors, so
// bytes that are written wait on the host until a function shows which tensor they are.
#pragma once

#include "device/Pages.h"
#include "pjrt/Client.h"

namespace acc::runtime::pjrt {

class Arena final : public Memory {
public:
  Arena(const Client &client, int64_t localRank, int64_t bytes)
      : client(client), localRank(localRank), host(bytes, /*isSparse=*/true) {}

  void write(program::Address address, std::span<const std::byte> bytes) override;
  void read(program::Address address, std::span<std::byte> bytes) override;

  /// It then leaves the host as soon as its last byte is written.
  void expect(const Tensor &tensor) { expected[endOf(tensor)] = tensor; }
  /// The tensor, on the device.
  const Buffer &get(const Tensor &tensor);
  /// What lay there is gone.
  void put(const Tensor &tensor, Buffer buffer);

private:
  struct Resident {
    Tensor tensor;
    Buffer buffer;
    bool isAlsoOnHost = false;
  };
  using Residents = std::map<program::Offset, Resident>;

  static program::Offset endOf(const Tensor &tensor) {
    return tensor.address.offset + tensor.bytes();
  }
  std::ranges::subrange<Residents::iterator> overlapping(program::Offset start, int64_t bytes);
  void copyToHost(Resident &resident) const;
  void leaveHost(Resident &resident) const;
  void evict(program::Offset start, int64_t bytes);

  const Client &client;
  int64_t localRank;
  Pages host;
  /// By their start.
  Residents residents;
  /// By their end.
  std::map<program::Offset, Tensor> expected;
};

} // namespace acc::runtime::pjrt
