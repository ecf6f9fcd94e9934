// Memory straight from the kernel: the arena, scratch memory, and the generated code.
#pragma once

#include "acc/Program/Program.h"

#include <cstddef>
#include <optional>
#include <span>

namespace acc::runtime {

/// Zeroed memory that starts on a page, and becomes resident only as it is touched.
class Pages {
public:
  /// Sparse ones may exceed what the machine has.
  explicit Pages(size_t bytes, bool isSparse = false);
  Pages(const Pages &) = delete;
  Pages &operator=(const Pages &) = delete;
  ~Pages();

  std::byte *data() const { return start; }
  size_t size() const { return bytes; }

  /// Gives back the whole pages within a range, which then hold anything.
  void release(size_t offset, size_t count) const;
  void preferHugePages() const;
  /// Trades the right to write for the right to execute.
  void makeExecutable() const;

private:
  size_t bytes;
  std::byte *start = nullptr;
};

/// Memory that calls take in turn, as large as the largest has needed.
class Scratch {
public:
  /// Starts on a page and holds anything. Valid until the next call.
  std::byte *atLeast(size_t bytes);

private:
  std::optional<Pages> pages;
};

/// A program's kernels, ready to call.
class KernelCode {
public:
  explicit KernelCode(std::span<const program::Kernel> kernels);

  program::CpuKernel operator[](int64_t kernel) const { return entries[kernel]; }

private:
  Pages pages;
  std::vector<program::CpuKernel> entries;
};

} // namespace acc::runtime
