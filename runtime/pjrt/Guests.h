// How a machine's other ranks reach their devices, in the process of its first.
#pragma once

#include "acc/Support/Connection.h"
#include "pjrt/Station.h"

#include <thread>

namespace acc::runtime::pjrt {

/// Admits them, and acts for each on a thread of its own. Each ends when its guest leaves.
std::vector<std::jthread> hostGuests(Station &station, const Placement &placement, Store *store);

/// Its members are the station's, for this rank.
class Guest {
public:
  Guest(const Placement &placement, Store &store);

  void write(program::Address address, std::span<const std::byte> bytes) const;
  void read(program::Address address, std::span<std::byte> bytes) const;
  void handIn(std::span<const std::byte> feed) const;
  std::vector<std::byte> collect() const;

private:
  /// Throws what the station has thrown.
  std::vector<std::byte> answer() const;

  Connection host;
};

} // namespace acc::runtime::pjrt
