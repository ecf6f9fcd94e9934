// What passes between the launchers of a job. One leads: it holds the job's table, says which rank
// starts when, and decides how the job ends. The others follow its orders.
#pragma once

#include "job/JobRequest.h"
#include "job/Link.h"
#include "job/Secret.h"

#include <functional>

namespace acc::runtime {

/// How a job, or one attempt at it, has ended.
struct Outcome {
  int status = 0;
  /// What to tell the user, if anything.
  std::string message;
  /// The signal that the launcher should die of, or 0.
  int signal = 0;
  /// Whether another attempt might fare better.
  bool mayRestart = false;

  static Outcome failure(std::string cause);
  static Outcome badInput(std::string cause);
  /// Of SIGINT or SIGTERM.
  static Outcome interruption(int signal);
};

/// Where the leader listens, and the token that it asks for.
struct Invitation {
  Endpoint endpoint;
  std::string token;
};

/// How the launchers find and know each other.
struct Rendezvous {
  /// The name that messages start with.
  std::string tool = "acc-launch";
  /// Equal for launchers of the same program.
  std::string fingerprint;
  /// Set where each launcher has one rank. Those with the same site share a machine.
  std::string site;
  Invitation invitation;
  /// Where the leader leaves the token, if the followers have none.
  SecretFiles secretFiles;
  /// How long the launchers wait for each other to arrive.
  std::chrono::seconds patience{};
  /// For a follower whose user hears of the outcome from another launcher.
  bool isQuiet = false;

  // For an invitation that the followers cannot know beforehand.
  /// On the leader, with the true port; and with nothing once it is not needed.
  std::function<void(const std::optional<Invitation> &)> publish;
  /// On a follower, again and again. Throws RunError while there is none.
  std::function<Invitation()> lookUp;

  /// "machine 2", or "rank 2".
  std::string nameOf(int64_t launcher) const;
};

/// The rendezvous that the request's flags describe. Without $ACC_JOB_TOKEN, the leader makes a
/// token.
Rendezvous rendezvousFor(const JobRequest &request, std::string fingerprint);

/// The reason for which a leader refuses a wrong token.
inline constexpr const char *wrongToken =
    "it has another ACC_JOB_TOKEN, so it belongs to another job";

struct Note {
  std::string verb;
  std::vector<std::string> words;

  explicit Note(const Message &message);
  Note(std::string verb, std::vector<std::string> words = {})
      : verb(std::move(verb)), words(std::move(words)) {}
  Message message(MessageKind kind = MessageKind::Set) const;

  /// Throws if the word is missing, or no number.
  int64_t number(size_t index) const;
};

/// A follower's hello has the token for its verb, and the words: version, fingerprint, launchers,
/// ranks, its own number, and its site.
namespace verb {
// From the leader.
inline constexpr const char *welcome = "welcome";
/// The reason.
inline constexpr const char *refused = "refused";
/// A number for the process, a runtime's file name or "", and then variables and their values.
inline constexpr const char *start = "start";
/// Send SIGTERM to the processes.
inline constexpr const char *stop = "stop";
/// End them. The outcome's status and message, and whether another attempt follows.
inline constexpr const char *end = "end";

// From a follower.
/// The process's number, and its status as `waitpid` gives it.
inline constexpr const char *change = "change";
/// The process's number, and why it could not be started.
inline constexpr const char *unstarted = "unstarted";
/// The number of a signal that the launcher was sent.
inline constexpr const char *signal = "signal";
} // namespace verb

/// How long a launcher may be silent before it counts as lost.
Clock::duration longestSilence(const JobRequest &request);

/// The longest that a launcher sleeps.
inline constexpr std::chrono::milliseconds tick(100);

} // namespace acc::runtime
