// All that a script asks of the compiler and of the ranks. python/acc/script/client asks.
//
// A message is a count of parts, the size of each, and the parts; numbers take 64 bits. The first
// part is a JSON object, and the others are attachments. A request's object has its `kind` and the
// fields below. Each request gets one reply, in order.
#pragma once

#include "acc/Support/Connection.h"
#include "acc/Support/Json.h"

#include <functional>

namespace acc::request {

using Words = std::vector<std::string>;
/// The script numbers its tensors and functions, and knows nothing else of where they are.
using Handle = int64_t;

#define ACC_REQUEST(Type, name, ...)                                                               \
  static constexpr const char *kind = name;                                                        \
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Type, __VA_ARGS__)

// NOLINTBEGIN(readability-identifier-naming): Python spells the fields.

//===--- To `acc-compile --serve`. Replies list their `diagnostics`.
//---------------------------===//

/// Replies with what acc-compile's flags come to on this machine.
struct Describe {
  Words flags;
  ACC_REQUEST(Describe, "describe", flags)
};

/// A graph is attached. Replies with its signature and its predicted `seconds`, and attaches its
/// program. Under `--strategy auto`, it replies with the best `flags` and `micro_batches` instead.
/// If the graph cannot be compiled, `rejected` lists the diagnostics that say why.
struct Compile {
  Words flags;
  /// The micro-batches that were best for another function, and that this one may do without.
  int64_t micro_batches = 1;
  /// Whether to scale the loss, and change nothing if the gradients overflow.
  bool scales_loss = false;
  ACC_REQUEST(Compile, "compile", flags, micro_batches, scales_loss)
};

/// A graph is attached. Replies whether its import `succeeds`, and with the `forms` of the calls
/// that ask to be described, as include/acc/IR/Forms.h says.
struct Import {
  static constexpr const char *kind = "import";
  friend void from_json(const Json &, Import &) {}
};

/// Settings that the script has made in code, in the form of Accelerate's or DeepSpeed's file.
/// Replies with their `flags` and `variables`.
struct Translate {
  Json config;
  bool is_deepspeed = false;
  ACC_REQUEST(Translate, "translate", config, is_deepspeed)
};

//===--- To the ranks. Any request may list handles to `free` first.
//---------------------------===//

/// The first one. The fields are those of the reply to `Describe`.
struct Start {
  std::string target, arch, plugin, mesh, offload_dir;
  int64_t memory_limit = 0;
  bool profiles = false;
  ACC_REQUEST(Start, "start", target, arch, plugin, mesh, offload_dir, memory_limit, profiles)
};

/// A program is attached. Unless the reply lists `refusals` of library calls, it can be called.
struct Load {
  Handle function = 0;
  ACC_REQUEST(Load, "load", function)
};

/// A tensor's elements in a file, whose signature is "inode size nanoseconds-of-last-change".
struct FileSlice {
  std::string path, signature, type;
  int64_t offset = 0;
  NLOHMANN_DEFINE_TYPE_INTRUSIVE(FileSlice, path, signature, type, offset)
};

/// Creates a tensor as a function wants its state `slot`. All elements are attached, or are zeros.
/// Or `file` is a FileSlice, and the reply says whether it `is_read` by every rank.
struct Write {
  Handle tensor = 0, function = 0;
  int64_t slot = 0;
  Json file;
  ACC_REQUEST(Write, "write", tensor, function, slot, file)
};

/// Does nothing more than any request may.
struct Free {
  std::vector<Handle> free;
  ACC_REQUEST(Free, "free", free)
};

/// Has the ranks keep a snapshot of all tensors, and attaches its description.
struct Save {
  int64_t snapshot = 0;
  ACC_REQUEST(Save, "save", snapshot)
};

/// For new ranks, with that description attached.
struct Restore {
  int64_t snapshot = 0;
  ACC_REQUEST(Restore, "restore", snapshot)
};

/// Replies with the tensor's `type`, and attaches all its elements.
struct Read {
  Handle tensor = 0;
  ACC_REQUEST(Read, "read", tensor)
};

/// Starts a call, and replies at once, with a `fault` if an index is out of range. Its inputs are
/// attached, whole. Of the `tensors`, one for each slot, new ones are created, and those that lie
/// otherwise than the function wants are moved.
struct Call {
  Handle function = 0;
  std::vector<Handle> tensors;
  /// The keys of its random streams, and its variables. A float is given as a double's bits.
  std::map<std::string, int64_t> scalars;
  ACC_REQUEST(Call, "call", function, tensors, scalars)
};

/// Replies once the oldest unfinished call, which is of `function`, is done, with its results
/// attached, and with any `fault` that it has met.
struct Finish {
  Handle function = 0;
  ACC_REQUEST(Finish, "finish", function)
};

/// Replies as `Finish` does, but with the call's early results alone, as soon as they are there.
struct Peek {
  Handle function = 0;
  ACC_REQUEST(Peek, "peek", function)
};

/// Adds a step to metrics.jsonl. A number may be null.
struct Log {
  std::string folder;
  int64_t step = 0;
  Json loss, grad_norm, lr;
  double seconds = 0;
  ACC_REQUEST(Log, "log", folder, step, loss, grad_norm, lr, seconds)
};

/// Writes the trace, and replies with a `report` on the function that has taken the most time.
struct Profile {
  std::string trace;
  ACC_REQUEST(Profile, "profile", trace)
};

/// Starts to time the ranks' work, or stops. A stop attaches each rank's part of a trace: its
/// `events`, and the `epoch` of their clock in nanoseconds of Unix time.
struct Observe {
  bool starts = false;
  ACC_REQUEST(Observe, "observe", starts)
};

// NOLINTEND(readability-identifier-naming)

#undef ACC_REQUEST

using Attachments = std::vector<std::string>;

/// One with an `error` says why the request was not carried out, and whether it `is_out_of_memory`.
struct Reply {
  Json body = Json::object();
  Attachments attachments;
  /// What is left to do once the reply has gone. If it throws, so does the server.
  std::function<void()> afterwards;
};

class Server {
public:
  explicit Server(const Connection &client) : client(client) {}

  /// `answer` takes the request and its attachments, and returns a Reply.
  template <typename Request>
  void on(auto answer) {
    answers[Request::kind] = [answer](const Json &body, Attachments &attachments) -> Reply {
      return answer(body.get<Request>(), attachments);
    };
  }

  /// Waits for a request, shows it to `before`, and answers it. What either throws is the reply's
  /// error, unless it is Disconnected.
  void answerNext(const std::function<void(const Json &)> &before = nullptr) const;

private:
  const Connection &client;
  std::map<std::string, std::function<Reply(const Json &, Attachments &)>> answers;
};

} // namespace acc::request
