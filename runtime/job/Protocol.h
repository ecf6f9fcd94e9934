// What passes between acc-launch and its ranks.
//
// The launcher starts rank 0 alone. That rank checks the input and specialises the program, so that
// both happen once, and then sets `ranksKey`. Only then do the others start. An executable may be
// older than its launcher, so all that is here must keep its meaning.
#pragma once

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
inline constexpr const char *port = "ACC_STORE_PORT";
inline constexpr const char *token = "ACC_JOB_TOKEN";
inline constexpr const char *timeout = "ACC_TIMEOUT";
inline constexpr const char *shareGpu = "ACC_SHARE_GPU";
} // namespace variable

inline constexpr const char *ranksKey = "job/ranks";
/// As a rank's first argument: it takes commands from a script.
inline constexpr const char *serveFlag = "--serve";
inline constexpr int64_t mostRanks = 1024;

enum class MessageKind : uint8_t {
  /// A connection's first message. The key is the job's token, and the value the rank.
  Hello,
  Set,
  /// The launcher answers with a Set, once the key has a value.
  Get,
  /// The value says why the rank cannot go on. It then waits for the launcher to end it.
  BadInput,
  Failure,
};

struct Message {
  MessageKind kind = MessageKind::Hello;
  std::string key;
  std::string value;
};

inline constexpr size_t longestMessage = 1 << 20;

std::string encode(const Message &message);

/// Takes the first message off `received`, if all of it is there. Throws RunError if the bytes are
/// not a message of at most `longest` bytes.
std::optional<Message> takeMessage(std::string &received, size_t longest = longestMessage);

} // namespace acc::runtime
