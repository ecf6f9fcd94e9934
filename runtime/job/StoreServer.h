// The launcher's side of the job's table. It never blocks, so one thread can also watch the ranks.
#pragma once

#include "job/Link.h"

#include <map>

namespace acc::runtime {

/// A rank's word that it cannot go on.
struct FailureReport {
  int64_t rank = 0;
  MessageKind kind = MessageKind::Failure;
  std::string message;
};

class StoreServer {
public:
  /// Listens on a port that the kernel chooses.
  explicit StoreServer(const std::string &host = loopback) : listener({host}) {}

  uint16_t port() const { return boundPort; }
  /// Connections that do not open with this are dropped.
  const std::string &token() const { return secret; }

  /// Waits until a connection or something in `also` is ready, or `patience` has passed, and does
  /// what the ranks have asked.
  void serve(std::chrono::milliseconds patience, Watchlist also = {});

  std::optional<std::string> find(const std::string &key) const;

  /// In order of arrival.
  const std::vector<FailureReport> &failures() const { return reports; }

private:
  struct Connection {
    Link link;
    int64_t rank = 0;
    std::optional<std::string> awaitedKey;
  };

  void admit(Listener::Caller caller);
  void handle(Connection &connection, Message message);

  Listener listener;
  uint16_t boundPort = listener.endpoint().port;
  std::string secret = newToken();
  std::list<Connection> connections;
  std::map<std::string, std::string> table;
  std::vector<FailureReport> reports;
};

} // namespace acc::runtime
