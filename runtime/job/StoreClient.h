// A rank's connection to the launcher.
#pragma once

#include "Device.h"
#include "acc/Support/Descriptor.h"
#include "job/Protocol.h"

namespace acc::runtime {

/// For one thread at a time. Everything here throws RunError.
class StoreClient final : public Store {
public:
  /// Connects to a port on loopback.
  StoreClient(uint16_t port, const std::string &token, int64_t rank, std::chrono::seconds timeout);

  void set(const std::string &key, const std::string &value) override;
  std::string get(const std::string &key) override;

  void send(const Message &message);

private:
  Descriptor socket;
  std::chrono::seconds timeout;
  std::string received;
};

} // namespace acc::runtime
