// The leading launcher's connections to the others.
#pragma once

#include "job/Rendezvous.h"

#include <map>

namespace acc::runtime {

class Followers {
public:
  /// Opens the main port, if the request has one. The arguments outlive this object.
  Followers(const JobRequest &request, const Rendezvous &rendezvous);
  Followers(const Followers &) = delete;
  Followers &operator=(const Followers &) = delete;
  /// Gives the followers a moment to hear the last note.
  ~Followers();

  void addTo(Watchlist &watched) const;
  /// Answers those who knock, and returns what the followers have said, with their numbers.
  std::vector<std::pair<int64_t, Note>> listen();
  void tell(int64_t launcher, const Note &note);
  void tellAll(const Note &note);

  bool isOnLoopback() const;
  std::vector<int64_t> absent() const;
  /// Why the first follower to be lost since the last call is gone.
  std::optional<std::string> takeLoss() { return std::exchange(loss, std::nullopt); }
  /// Says which follower has missed some beats, if any has.
  std::optional<std::string> suspect() const;

  // For when none is absent.
  /// The machine of each launcher, numbered from 0 in their order.
  std::vector<int64_t> machines() const;
  /// This machine's numeric address, as the others reach it.
  std::string address() const;

private:
  struct Follower {
    Link link;
    std::string site;
    /// The two ends of its connection.
    std::string ownHost, itsHost;
  };

  void answer(Listener::Caller caller);
  /// Empty if the caller belongs here.
  std::string objectionTo(const Note &hello) const;
  std::string describe(int64_t launcher) const;
  std::string describeSilence(int64_t launcher) const;

  const JobRequest &request;
  const Rendezvous &rendezvous;
  std::optional<Listener> listener;
  std::map<int64_t, Follower> members;
  std::optional<std::string> loss;
  int64_t refusals = 0;
};

} // namespace acc::runtime
