// What the controller tells a rank.
#pragma once

#include "acc/Support/Connection.h"
#include "job/Job.h"

namespace acc::runtime {

/// It is followed by `bytes` of payload. Where a command has an answer, that is a size and then the
/// bytes.
struct Command {
  enum Kind : uint8_t {
    /// Answers with the size of the arena, as text.
    Measure,
    /// At `address`. The payload is written; or `count` bytes are zeroed, or are the answer.
    Write,
    Clear,
    Read,
    /// The payload is the program of `function`. Answers with its refusals, in JSON.
    Load,
    Unload,
    /// The payload is the address of each state of `function`. That makes `binding`.
    Bind,
    Unbind,
    /// The payload is a feed for `binding`. Rank 0 answers with any early results, and then with
    /// the whole fetch.
    Call,
    PrepareAndCall,
    /// The payload is a path for the trace. Answers with the rank's report.
    Profile,
    /// As in request::Observe. The second answers with the rank's part.
    StartObserving,
    StopObserving,
  };
  Kind kind = Measure;
  int64_t function = 0, binding = 0;
  program::Address address;
  int64_t count = 0, bytes = 0;
};

/// A rank, as the controller sees it.
class RemoteRank final : public Memory {
public:
  explicit RemoteRank(Connection connection) : connection(std::move(connection)) {}

  void send(Command command, std::span<const std::byte> payload = {}) const;
  std::string receive() const {
    return connection.receiveText(connection.receiveValue<uint64_t>());
  }

  void write(program::Address address, std::span<const std::byte> bytes) override;
  void read(program::Address address, std::span<std::byte> bytes) override;

private:
  Connection connection;
};

/// Until the process ends.
void serveCommands(const Connection &controller, Job &job, Device &device, int64_t arenaBytes,
                   bool profiles);

} // namespace acc::runtime
