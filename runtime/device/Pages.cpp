#include "device/Pages.h"

#include "acc/Support/Descriptor.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <sys/mman.h>

namespace acc::runtime {

Pages::Pages(size_t bytes, bool isSparse) : bytes(std::max<size_t>(bytes, 1)) {
  void *mapping = ::mmap(nullptr, this->bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | (isSparse ? MAP_NORESERVE : 0), -1, 0);
  if (mapping == MAP_FAILED)
    throw RunError(
        text("cannot allocate ", formatBytes(static_cast<int64_t>(bytes)), ": ", systemError()));
  start = static_cast<std::byte *>(mapping);
}

Pages::~Pages() { ::munmap(start, bytes); }

void Pages::release(size_t offset, size_t count) const {
  constexpr size_t page = 4096;
  if (size_t first = (offset + page - 1) / page * page, end = (offset + count) / page * page;
      first < end)
    ::madvise(start + first, end - first, MADV_DONTNEED);
}

// Only a hint, which a kernel without huge pages refuses.
void Pages::preferHugePages() const { ::madvise(start, bytes, MADV_HUGEPAGE); }

void Pages::makeExecutable() const {
  if (::mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0)
    throw RunError(text("cannot make the generated kernels executable: ", systemError()));
}

std::byte *Scratch::atLeast(size_t bytes) {
  if (!pages || pages->size() < bytes)
    pages.emplace(bytes);
  return pages->data();
}

static size_t alignedSize(const program::Kernel &kernel) {
  constexpr size_t alignment = 64;
  return (kernel.code.size() + alignment - 1) / alignment * alignment;
}

static size_t totalSize(std::span<const program::Kernel> kernels) {
  size_t total = 0;
  for (const program::Kernel &kernel : kernels)
    total += alignedSize(kernel);
  return total;
}

KernelCode::KernelCode(std::span<const program::Kernel> kernels) : pages(totalSize(kernels)) {
  std::byte *next = pages.data();
  for (const program::Kernel &kernel : kernels) {
    std::ranges::copy(std::as_bytes(std::span(kernel.code)), next);
    entries.push_back(reinterpret_cast<program::CpuKernel>(next + kernel.entry));
    next += alignedSize(kernel);
  }
  pages.makeExecutable();
}

} // namespace acc::runtime
