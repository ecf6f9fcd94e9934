// Named arrays in files: .npz, .safetensors, .npy, or a folder of .npy. Nothing in them is trusted.
#pragma once

#include "acc/Support/Files.h"
#include "data/Element.h"

#include <functional>
#include <map>
#include <memory>

namespace acc::runtime {

enum class Access : uint8_t { InOrder, Scattered };

/// Bytes that keep alive the file or buffer they lie in.
class Bytes {
public:
  Bytes() = default;
  explicit Bytes(std::shared_ptr<const MappedFile> file)
      : file(std::move(file)), bytes(this->file->bytes()) {}
  explicit Bytes(std::string owned)
      : buffer(std::make_shared<std::string>(std::move(owned))), bytes(*buffer) {}

  static Bytes map(const std::filesystem::path &path) {
    return Bytes(std::make_shared<MappedFile>(path));
  }

  std::string_view view() const { return bytes; }

  /// `range` lies within `view()`.
  Bytes part(std::string_view range) const {
    Bytes narrowed = *this;
    narrowed.bytes = range;
    return narrowed;
  }

  /// Drops a range from resident memory, if it can be read again from a file.
  void release(std::string_view range) const {
    if (file)
      file->release(range);
  }

  /// The range, or a copy in `scratch`. Scattered reads would make all of a large file resident.
  std::string_view read(std::string_view range, Access access, std::string &scratch) const {
    constexpr size_t largeFile = 4 << 20;
    bool copies = access == Access::Scattered && file && bytes.size() > largeFile;
    return copies ? std::string_view(scratch = file->copy(range)) : range;
  }

  bool hasChanged() const { return file && file->hasChanged(); }

  /// The CRC-32 of a range, going on from `earlier`.
  uint32_t checksumOf(std::string_view range, uint32_t earlier = 0) const;
  /// Equal only for equal bytes, and known without reading a file.
  std::string signature() const;

private:
  std::shared_ptr<const MappedFile> file;
  std::shared_ptr<const std::string> buffer;
  std::string_view bytes;
};

/// A row-major array.
class Array {
public:
  /// As in NumPy.
  static constexpr size_t mostDimensions = 64;

  /// Throws InputError unless `bytes` is exactly as long as the shape needs.
  Array(std::string label, Element element, program::Shape shape, Bytes bytes);

  /// An array whose rows are all `row`, which is stored once.
  static Array repeating(std::string label, Element element, program::Shape shape, Bytes row);

  using RowMaker = std::function<std::string(int64_t row)>;
  /// An array that is not stored. Each row is made from the sources when it is read.
  static Array made(std::string label, Element element, program::Shape shape,
                    std::vector<Array> sources, RowMaker makeRow);

  /// A row of `count` elements, which may lie in `scratch`.
  std::string_view row(int64_t number, int64_t count, Access access, std::string &scratch) const {
    return makeRow ? std::string_view(scratch = makeRow(number))
                   : bytes.read(elements(number * count, count), access, scratch);
  }
  /// The arrays whose bytes it reads.
  std::vector<Array> stored() const { return makeRow ? sources : std::vector{*this}; }

  /// Of a stored array, elements [first, first + count). In a repeating array they must lie within
  /// one row.
  std::string_view elements(int64_t first, int64_t count) const {
    if (count == 0)
      return {};
    int64_t size = traits(element).bytes;
    return bytes.view().substr(first * size % bytes.view().size(), count * size);
  }

  /// For messages: "array 'x' of data.npz".
  std::string label;
  Element element;
  program::Shape shape;
  Bytes bytes;
  /// The CRC-32 that its file states for `bytes`, if that is still to be checked.
  std::optional<uint32_t> statedChecksum;

private:
  std::vector<Array> sources;
  RowMaker makeRow;
};

/// A file's arrays by name. Each is read only when called for, so those that no one wants cost
/// nothing, and may be of any type. Everything here throws InputError on a malformed file.
using ArrayFile = std::map<std::string, std::function<Array()>>;

ArrayFile openArrays(const std::filesystem::path &path);
/// `path` is for messages.
ArrayFile readNpz(const std::filesystem::path &path, const Bytes &file);
ArrayFile readSafetensors(const std::filesystem::path &path, const Bytes &file);
Array readNpy(const std::string &label, const Bytes &file);

std::string arrayLabel(std::string_view name, const std::filesystem::path &path);

/// "a, b, c and 7 more".
std::string listSome(const std::vector<std::string> &names);

std::vector<std::string> namesIn(const ArrayFile &file);

} // namespace acc::runtime
