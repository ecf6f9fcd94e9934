// Convolutions and their gradients, by oneDNN or by Winograd.h.
#pragma once

#include "acc/Program/Program.h"
#include "device/Pages.h"

#include <cstddef>
#include <memory>

namespace acc::runtime::cpu {

class Convolutions {
public:
  Convolutions();
  ~Convolutions();

  /// The first call of each shape generates code. The bits repeat for one count of threads.
  void run(const program::Convolution &convolution, std::byte *arena);

private:
  /// Hides oneDNN's C++ interface, which is slow to compile. Null until a program needs it.
  class Library;

  std::unique_ptr<Library> library;
  /// One for all convolutions, which run in turn.
  Scratch scratch;
};

} // namespace acc::runtime::cpu
