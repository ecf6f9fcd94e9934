// Connections that carry messages and never block, so that one thread can serve them all.
#pragma once

#include "job/Protocol.h"
#include "job/Socket.h"

#include <list>
#include <poll.h>
#include <vector>

namespace acc::runtime {

using Clock = std::chrono::steady_clock;
using Watchlist = std::vector<pollfd>;

/// Returns once something on the list is ready, or `patience` has passed.
void waitForAny(Watchlist watched, std::chrono::milliseconds patience);

class Link {
public:
  explicit Link(Descriptor connected) : connection(std::move(connected)) {}

  /// What does not fit now goes with later calls of `receive`.
  void send(const Message &message);
  /// The next message that has arrived. One that is malformed or too long breaks the link.
  std::optional<Message> receive(size_t longest = longestMessage);
  /// Sends a sign of life, if one is due. The other side's `receive` skips it.
  void beat();

  bool isBroken() const { return broken; }
  Clock::duration silence() const { return Clock::now() - lastHeard; }
  pollfd watched() const;
  const Descriptor &socket() const { return connection; }

private:
  void flush();
  bool readMore();

  Descriptor connection;
  std::string received;
  std::string unsent;
  bool broken = false;
  Clock::time_point lastHeard = Clock::now();
  Clock::time_point lastBeat = lastHeard;
};

/// Where callers wait until they have said hello. It holds few of them, reads little from each, and
/// waits for none.
class Listener {
public:
  struct Caller {
    Link link;
    Message hello;
  };

  explicit Listener(const Endpoint &endpoint) : listener(listenOn(endpoint)) {}

  Endpoint endpoint() const { return localEnd(listener); }
  void addTo(Watchlist &watched) const;
  /// Those whose hello has come since the last call.
  std::vector<Caller> callers();

private:
  Descriptor listener;
  std::list<Link> strangers;
};

} // namespace acc::runtime
