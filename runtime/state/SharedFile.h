// A file that all ranks write at once, each its own parts, and that gets its name only when whole.
#pragma once

#include "acc/Support/Descriptor.h"
#include "job/Job.h"

#include <filesystem>

namespace acc::runtime {

/// A process has one at a time. Everything here throws RunError.
class SharedFile {
public:
  /// All ranks call this together.
  SharedFile(Job &job, std::filesystem::path path);

  /// Keeps the ranks of other machines out while it lives. NFS sends whole pages, and only a lock
  /// makes it take in what others wrote to them. Each read and write takes a turn, unless the
  /// caller holds one for many, during which it must not wait for a peer.
  class Turn {
  public:
    explicit Turn(const SharedFile &file);
    Turn(const Turn &) = delete;
    Turn &operator=(const Turn &) = delete;
    ~Turn();

  private:
    void setLock(short type) const;

    const SharedFile &file;
  };

  void write(int64_t position, std::span<const std::byte> bytes) const;
  void write(int64_t position, std::string_view bytes) const {
    write(position, std::as_bytes(std::span(bytes)));
  }
  /// Sees what other ranks wrote before a barrier.
  void read(int64_t position, std::span<std::byte> bytes) const;

  /// All ranks call this together.
  void commit();

private:
  /// Removes a file at the end of the scope, or before on SIGINT, which the launcher sends when
  /// another rank fails.
  class Remover {
  public:
    explicit Remover(const std::string &path);
    Remover(const Remover &) = delete;
    Remover &operator=(const Remover &) = delete;
    ~Remover();

  private:
    void (*earlierHandler)(int);
  };

  void require(bool done) const;

  Job &job;
  std::filesystem::path path;
  std::string partial = path.string() + ".partial";
  Remover remover{partial};
  Descriptor file;
  mutable int turns = 0;
};

} // namespace acc::runtime
