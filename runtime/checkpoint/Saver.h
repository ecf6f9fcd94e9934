// Writing checkpoints while training goes on.
#pragma once

#include "checkpoint/CheckpointFolder.h"
#include "checkpoint/Manifest.h"
#include "device/Worker.h"
#include "job/Job.h"

namespace acc::runtime {

/// Each rank copies its own shards to the host, and a thread writes them. That of rank 0 then waits
/// for the others' word, and publishes, and they wait for that. All ranks call each member
/// together, and each throws RunError if a save has failed.
class Saver {
public:
  using Milliseconds = std::chrono::duration<double, std::milli>;

  /// The arguments outlive the saver.
  Saver(Job &job, const RunPlan &plan, const Options &options, Recipe recipe);

  /// No call may be under way. It first waits for the save before.
  void save(Device &device, int64_t step, Identities inputs);
  /// Does not wait.
  void checkForFailure();
  void wait();
  /// Waits, and says what the saves have cost.
  void finish();

private:
  using Writer = std::function<void(DurableFile &)>;

  void choosePieces();
  void write(Manifest manifest, const Writer &writeTensors);
  void publish(Manifest manifest, const std::filesystem::path &draft);

  const Job &job;
  const RunPlan &plan;
  const Options &options;
  Recipe recipe;
  CheckpointFolder checkpoints;
  std::string token;
  /// The storage of the shards that this rank writes.
  std::vector<program::State> pieces;
  int64_t bytes = 0;
  bool copies = false;
  struct alignas(DurableFile::blockBytes) Block {
    std::array<std::byte, DurableFile::blockBytes> bytes;
  };
  std::vector<Block> copy;
  std::unique_ptr<StoreClient> store;
  int64_t saves = 0;
  Milliseconds stalled{}, writing{};
  std::future<void> pending;
  Worker worker;
};

} // namespace acc::runtime
