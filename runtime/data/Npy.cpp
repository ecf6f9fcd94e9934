// NumPy's .npy: a magic string, a Python dictionary as text, and the elements.
#include "acc/Support/Text.h"
#include "data/Array.h"
#include "data/Cursor.h"

#include <algorithm>
#include <charconv>

namespace acc::runtime {

static void skipSpaces(Cursor &header) {
  while (header.accept(" ")) {
  }
}

/// A cursor at the value of one of the dictionary's keys.
static Cursor valueOf(Cursor header, std::string_view key) {
  std::string quoted = text('\'', key, "':");
  header.seek(header.rest().find(quoted));
  header.take(quoted.size());
  skipSpaces(header);
  return header;
}

/// Such as "<f4": a byte order, and then the element's code.
static std::string_view readType(Cursor value) {
  return value.accept("'") ? value.take(value.rest().find('\'')) : "a record";
}

static Element parseElement(std::string_view type, const std::string &label) {
  if (type.find_first_of("<>=|") == 0)
    for (const ElementTraits &candidate : allElements())
      if (!candidate.numpyCode.empty() && candidate.numpyCode == type.substr(1))
        return candidate.element;
  throw InputError(text(label, " has the type ", type.substr(0, 16),
                        "; expected floats of up to 64 bits, integers or booleans"));
}

static program::Shape readShape(Cursor value) {
  program::Shape shape;
  value.require(value.accept("("));
  while (!value.accept(")")) {
    std::string_view rest = value.rest();
    auto [end, error] =
        std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
    value.require(error == std::errc() && shape.size() <= Array::mostDimensions);
    value.take(end - rest.data());
    value.accept("L"); // Python 2 marked its long integers.
    value.accept(",");
    skipSpaces(value);
  }
  return shape;
}

/// NumPy saves a transposed array as it lies in memory, with the first index varying fastest.
static Bytes toRowMajor(const Array &array) {
  std::string reordered(array.bytes.view().size(), 0);
  int64_t size = traits(array.element).bytes;
  for (int64_t from = 0, count = std::ssize(reordered) / size; from < count; ++from) {
    int64_t to = 0;
    int64_t rest = from;
    for (int64_t extent : array.shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    array.elements(from, 1).copy(&reordered[to * size], size);
  }
  return Bytes(std::move(reordered));
}

static Bytes toLittleEndian(const Array &array) {
  std::string swapped(array.bytes.view());
  int64_t size = traits(array.element).bytes;
  for (auto element = swapped.begin(); element != swapped.end(); element += size)
    std::reverse(element, element + size);
  return Bytes(std::move(swapped));
}

Array readNpy(const std::string &label, const Bytes &file) {
  Cursor cursor(file.view(), text(label, " is truncated, or not in NumPy's .npy format"));
  cursor.require(cursor.accept("\x93NUMPY"));
  auto major = cursor.read<uint8_t>();
  cursor.take(1);
  cursor.require(major >= 1 && major <= 3);
  Cursor header = cursor.split(major == 1 ? cursor.read<uint16_t>() : cursor.read<uint32_t>());

  std::string_view type = readType(valueOf(header, "descr"));
  Array array(label, parseElement(type, label), readShape(valueOf(header, "shape")),
              file.part(cursor.rest()));
  if (valueOf(header, "fortran_order").accept("True"))
    array.bytes = toRowMajor(array);
  if (type.starts_with('>'))
    array.bytes = toLittleEndian(array);
  return array;
}

} // namespace acc::runtime
