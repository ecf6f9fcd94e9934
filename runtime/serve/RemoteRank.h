// The controller's way to the ranks: straight to those of its own machine, and through a relay in
// the first rank of each other one.
#pragma once

#include "acc/Support/Connection.h"
#include "device/Device.h"
#include "job/Job.h"
#include "serve/Command.h"

#include <deque>

namespace acc::runtime {

/// To one rank, or to a relay.
struct Route {
  Connection connection;
  bool isRelayed = false;
  std::string unsent;
  /// By rank: what came before it was asked for.
  std::map<int64_t, std::deque<std::string>> answers;
};

class RemoteRank final : public Memory {
public:
  RemoteRank(int64_t number, std::shared_ptr<Route> route)
      : number(number), route(std::move(route)) {}

  void send(Command command, std::span<const std::byte> payload = {}) const;
  /// What is queued for the ranks of a machine leaves in one message, at the first `flush`.
  void queue(Command command, std::span<const std::byte> payload = {}) const;
  void flush() const;
  std::string receive() const;

  void write(program::Address address, std::span<const std::byte> bytes) override;
  void read(program::Address address, std::span<std::byte> bytes) override;

private:
  int64_t number;
  std::shared_ptr<Route> route;
};

/// Passes commands on to a machine's ranks, and their answers back, until the process ends.
void relay(Job &job, const Connection &controller, const std::map<int64_t, Connection> &ranks);

} // namespace acc::runtime
