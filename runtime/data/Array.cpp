#include "data/Array.h"

#include "acc/Support/Checksum.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Shards.h"

#include <utility>

namespace fs = std::filesystem;

namespace acc::runtime {

uint32_t Bytes::checksumOf(std::string_view range, uint32_t earlier) const {
  return file ? file->checksumOf(range, earlier) : extendChecksum(earlier, range);
}

std::string Bytes::signature() const {
  return file ? text(file->signature(), ' ', bytes.data() - file->bytes().data(), ' ', bytes.size())
              : text(checksumOf(bytes));
}

Array::Array(std::string label, Element element, program::Shape shape, Bytes bytes)
    : label(std::move(label)), element(element), shape(std::move(shape)), bytes(std::move(bytes)) {
  if (this->shape.size() > mostDimensions)
    throw InputError(text(this->label, " has more than ", mostDimensions, " dimensions"));
  // A size of zero must not excuse the others, which are multiplied without it elsewhere.
  int64_t bound = traits(element).bytes;
  for (int64_t size : this->shape)
    if (size < 0 || __builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound))
      throw InputError(text(this->label, " has the impossible shape ", formatShape(this->shape)));
  int64_t needed = program::elementCount(this->shape) * traits(element).bytes;
  if (size_t found = this->bytes.view().size(); std::cmp_not_equal(found, needed))
    throw InputError(text(this->label, " is truncated or damaged: ", traits(element).name, ' ',
                          formatShape(this->shape), " takes ", needed, " bytes, and it has ",
                          found));
}

Array Array::repeating(std::string label, Element element, program::Shape shape, Bytes row) {
  int64_t rows = std::exchange(shape[0], 1);
  Array array(std::move(label), element, std::move(shape), std::move(row));
  array.shape[0] = rows;
  return array;
}

Array Array::made(std::string label, Element element, program::Shape shape,
                  std::vector<Array> sources, RowMaker makeRow) {
  Array array(std::move(label), element, {0}, Bytes());
  array.shape = std::move(shape);
  array.sources = std::move(sources);
  array.makeRow = std::move(makeRow);
  return array;
}

std::string arrayLabel(std::string_view name, const fs::path &path) {
  return text("array '", name, "' of ", path.string());
}

std::string listSome(const std::vector<std::string> &names) {
  constexpr size_t most = 8;
  if (names.empty())
    return "nothing";
  if (names.size() <= most)
    return join(names, ", ");
  return text(join(std::span(names).first(most), ", "), " and ", names.size() - most, " more");
}

std::vector<std::string> namesIn(const ArrayFile &file) {
  std::vector<std::string> names;
  for (const auto &[name, read] : file)
    names.push_back(name);
  return names;
}

static ArrayFile openFolder(const fs::path &folder) {
  std::error_code error;
  ArrayFile arrays;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, error)) {
    if (extensionOf(entry.path()) != ".npy")
      continue;
    std::string name = entry.path().stem();
    arrays[name] = [label = arrayLabel(name, folder), path = entry.path()] {
      return readNpy(label, Bytes::map(path));
    };
  }
  if (error)
    throw InputError(text("cannot read ", folder.string(), ": ", error.message()));
  return arrays;
}

ArrayFile openArrays(const fs::path &path) {
  std::error_code error;
  fs::file_status status = fs::status(path, error);
  if (error)
    throw InputError(text("cannot read ", path.string(), ": ", error.message()));
  if (fs::is_directory(status))
    return openFolder(path);
  if (extensionOf(path) == ".npz")
    return readNpz(path, Bytes::map(path));
  if (extensionOf(path) == ".safetensors")
    return readSafetensors(path, Bytes::map(path));
  if (extensionOf(path) == ".npy")
    return {{path.stem(), [path] { return readNpy(path, Bytes::map(path)); }}};
  throw InputError(text("cannot read ", path.string(),
                        ": expected an .npz, .npy or .safetensors file, or a folder of .npy files; "
                        "data may also be .parquet, .arrow, .jsonl, .csv or .bin"));
}

} // namespace acc::runtime
