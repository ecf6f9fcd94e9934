// Reading a binary file without ever leaving it.
#pragma once

#include "acc/Support/Error.h"

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace acc::runtime {

class Cursor {
public:
  /// Going past the end throws an InputError that says `complaint`.
  Cursor(std::string_view bytes, std::string complaint)
      : bytes(bytes), complaint(std::move(complaint)) {}

  void require(bool condition) const {
    if (!condition)
      throw InputError(complaint);
  }

  void seek(uint64_t offset) {
    require(offset <= bytes.size());
    position = offset;
  }

  std::string_view rest() const { return bytes.substr(position); }

  std::string_view take(uint64_t count) {
    require(count <= rest().size());
    position += count;
    return bytes.substr(position - count, count);
  }

  /// A little-endian number.
  template <typename Number>
  Number read() {
    Number value{};
    std::string_view stored = take(sizeof value);
    std::memcpy(&value, stored.data(), stored.size());
    return value;
  }

  /// Takes `expected` if it comes next.
  bool accept(std::string_view expected) {
    bool found = rest().starts_with(expected);
    position += found ? expected.size() : 0;
    return found;
  }

  /// A cursor over the next `count` bytes, which this one passes.
  Cursor split(uint64_t count) { return {take(count), complaint}; }

private:
  std::string_view bytes;
  std::string complaint;
  size_t position = 0;
};

} // namespace acc::runtime
