// What several test files need: scratch folders, NumPy files, and an arena.
#pragma once

#include "acc/Program/Program.h"
#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Text.h"

#include <cstring>
#include <gmock/gmock.h>

namespace acc::test {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// Matches a function that throws an InputError containing `words`.
inline auto refuses(const std::string &words) {
  return testing::ThrowsMessage<InputError>(HasSubstr(words));
}

class Folder {
public:
  Folder();
  Folder(const Folder &) = delete;
  Folder &operator=(const Folder &) = delete;
  ~Folder();

  std::string operator/(const std::string &name) const { return path / name; }

  /// Returns the file's path. Folders in the name are made.
  std::string write(const std::string &name, std::string_view bytes) const;
  std::string read(const std::string &name) const;
  std::vector<std::string> list(const std::string &name = "") const;

private:
  std::filesystem::path path;
};

template <typename T>
std::string bytesOf(const std::vector<T> &values) {
  return {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
std::vector<T> valuesOf(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char *>(values.data()), bytes.size());
  return values;
}

/// 0, 1, 2 and so on.
template <typename T>
std::vector<T> counting(int64_t count) {
  std::vector<T> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = static_cast<T>(i);
  return values;
}

/// Seeded, in [-1, 1).
std::vector<float> randomFloats(int64_t count, uint64_t seed);

/// An .npy file. `type` and `shape` are as in its header: "<f4" and "(2, 3)".
std::string npy(const std::string &type, const std::string &shape, std::string_view elements,
                bool columnMajor = false);

struct ZipStyle {
  bool deflated = false;
  bool zip64 = false;
};

std::string zip(const std::map<std::string, std::string> &members, ZipStyle style = {});

class Arena {
public:
  template <typename T>
  program::Offset add(const std::vector<T> &values) {
    size_t offset = (bytes.size() + 63) / 64 * 64;
    bytes.resize(offset);
    bytes += bytesOf(values);
    return static_cast<program::Offset>(offset);
  }

  template <typename T = float>
  std::vector<T> read(program::Address address, int64_t count) const {
    return valuesOf<T>(std::string_view(bytes).substr(address.offset, count * sizeof(T)));
  }

  std::byte *data() { return reinterpret_cast<std::byte *>(bytes.data()); }
  int64_t size() const { return std::ssize(bytes); }

private:
  std::string bytes;
};

} // namespace acc::test
