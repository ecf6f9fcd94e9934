// A rank's connection to the launcher.
#pragma once

#include "device/Device.h"
#include "job/Protocol.h"
#include "job/Socket.h"

#include <mutex>

namespace acc::runtime {

/// For one thread at a time. Everything here throws RunError.
class StoreClient final : public Store {
public:
  StoreClient(uint16_t port, const std::string &token, int64_t rank, std::chrono::seconds timeout,
              const std::string &host = loopback);

  void set(const std::string &key, const std::string &value) override;
  std::string get(const std::string &key) override;
  std::optional<std::string> find(const std::string &key) override;
  std::unique_ptr<Store> forAnotherThread() const override {
    return std::make_unique<StoreClient>(launcher.port, token, rank, timeout, launcher.host);
  }
  /// Gets a key that no other rank reads, and erases it.
  std::string take(const std::string &key);
  void abandon(const std::exception &error) override;

  /// This machine's numeric address on the way to the launcher.
  std::string ownAddress() const { return localEnd(socket).host; }

private:
  void send(const Message &message);
  Message ask(MessageKind kind, const std::string &key);

  Endpoint launcher;
  std::string token;
  int64_t rank;
  std::mutex sending;
  Descriptor socket;
  std::chrono::seconds timeout;
  std::string received;
};

} // namespace acc::runtime
