// The launcher's side of the job's table. It never blocks, so one thread can also watch the ranks.
#pragma once

#include "acc/Support/Descriptor.h"
#include "job/Protocol.h"

#include <chrono>
#include <list>
#include <map>
#include <vector>

namespace acc::runtime {

/// A rank's word that it cannot go on.
struct FailureReport {
  int64_t rank = 0;
  bool badInput = false;
  std::string message;
};

class StoreServer {
public:
  /// Listens on loopback, on a port that the kernel chooses.
  StoreServer();

  uint16_t port() const { return boundPort; }
  /// Connections that do not open with this are dropped.
  const std::string &token() const { return secret; }

  /// Waits until a connection or the descriptor `also` is ready, or `patience` has passed, and
  /// does what the ranks have asked.
  void serve(std::chrono::milliseconds patience, int also = -1);

  std::optional<std::string> find(const std::string &key) const;

  /// In order of arrival.
  const std::vector<FailureReport> &failures() const { return reports; }

private:
  struct Connection {
    Descriptor socket;
    std::optional<int64_t> rank;
    std::string received;
    std::string unsent;
    std::optional<std::string> awaitedKey;
  };

  void accept();
  /// Each returns whether to keep the connection.
  bool receive(Connection &connection);
  bool handle(Connection &connection, Message message);
  bool answer(Connection &connection);

  Descriptor listener;
  uint16_t boundPort = 0;
  std::string secret;
  std::list<Connection> connections;
  std::map<std::string, std::string> table;
  std::vector<FailureReport> reports;
};

} // namespace acc::runtime
