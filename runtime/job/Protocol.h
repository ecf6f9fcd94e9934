// What passes between acc-launch and its ranks.
//
// The launcher starts rank 0 alone. That rank checks the input and specialises the program, so that
// both happen once, and then sets `ranksKey`. The first rank of each other machine does likewise,
// and sets its `readyKey`. Only then do the rest of a machine's ranks start.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace acc::runtime {

/// The environment of a rank.
namespace variable {
inline constexpr const char *rank = "ACC_RANK";
/// 0 for as many as the program was compiled for.
inline constexpr const char *ranks = "ACC_RANKS";
/// Loopback if it is unset.
inline constexpr const char *host = "ACC_STORE_HOST";
inline constexpr const char *port = "ACC_STORE_PORT";
inline constexpr const char *token = "ACC_JOB_TOKEN";
inline constexpr const char *timeout = "ACC_TIMEOUT";
inline constexpr const char *shareGpu = "ACC_SHARE_GPU";
/// 1 under torchrun, mpirun or srun.
inline constexpr const char *externalLauncher = "ACC_EXTERNAL_LAUNCHER";
/// The machine of each rank, as in "0,0,1,1". Empty for one machine.
inline constexpr const char *machineOf = "ACC_MACHINE_OF_RANKS";
inline constexpr const char *restarts = "ACC_RESTART_COUNT";
// For the launchers that serve a script, which ScriptJob.h describes.
inline constexpr const char *mainAddress = "ACC_MAIN_ADDRESS";
inline constexpr const char *innerJob = "ACC_INNER_JOB";
/// The descriptor of the memory in which a machine's ranks keep their snapshots.
inline constexpr const char *snapshots = "ACC_SNAPSHOTS";

/// What one machine may set on another.
inline constexpr std::array<std::string_view, 12> all{
    rank,      ranks,    host,        port,    token, timeout, shareGpu, externalLauncher,
    machineOf, restarts, mainAddress, innerJob};
} // namespace variable

inline constexpr const char *ranksKey = "job/ranks";
inline std::string readyKey(int64_t rank) { return "job/ready/" + std::to_string(rank); }
/// A rank that is sent SIGTERM sets it, and the launcher passes the signal to all the others.
inline constexpr const char *stopKey = "job/stop";
/// Setting it erases the key that its value names.
inline constexpr const char *forgetKey = "job/forget";

/// The exit status after SIGTERM, of ranks and launcher alike.
inline constexpr int exitStopped = 143;

/// As a rank's first argument: it takes commands from a script.
inline constexpr const char *serveFlag = "--serve";
inline constexpr int64_t mostRanks = 4096;

enum class MessageKind : uint8_t {
  /// A connection's first message. The key is the job's token, and the value the rank.
  Hello,
  Set,
  /// The launcher answers with a Set, once the key has a value.
  Get,
  /// The launcher answers at once, with a Set whose key is empty if there is no value.
  Find,
  /// The value says why the rank cannot go on. It then waits for the launcher to end it.
  BadInput,
  TimedOut,
  Failure,
};

struct Message {
  MessageKind kind = MessageKind::Hello;
  std::string key;
  std::string value;
};

inline constexpr size_t longestMessage = 1 << 20;

/// 128 random bits, in hexadecimal.
std::string newToken();
/// Takes a time that tells nothing of where they differ.
bool isSameToken(std::string_view shown, std::string_view secret);

std::string encode(const Message &message);

/// Takes the first message off `received`, if all of it is there. Throws RunError if the bytes are
/// not a message of at most `longest` bytes.
std::optional<Message> takeMessage(std::string &received, size_t longest = longestMessage);

} // namespace acc::runtime
