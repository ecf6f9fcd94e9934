// NumPy's .npy: a magic string, a Python dictionary as text, and the elements.
#include "acc/Support/Text.h"
#include "data/Array.h"
#include "data/Cursor.h"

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

static Element readElement(Cursor value, const std::string &label) {
  std::string_view code = "a record";
  if (value.accept("'"))
    code = value.take(value.rest().find('\''));
  if (code.starts_with('<') || code.starts_with('|'))
    for (const ElementTraits &candidate : allElements())
      if (!candidate.numpyCode.empty() && candidate.numpyCode == code.substr(1))
        return candidate.element;
  throw InputError(text(label, " has the type ", code.substr(0, 16),
                        "; expected little-endian floats, integers or booleans"));
}

static program::Shape readShape(Cursor value) {
  constexpr size_t mostDimensions = 64;
  program::Shape shape;
  value.require(value.accept("("));
  while (!value.accept(")")) {
    std::string_view rest = value.rest();
    auto [end, error] =
        std::from_chars(rest.data(), rest.data() + rest.size(), shape.emplace_back());
    value.require(error == std::errc() && shape.size() <= mostDimensions);
    value.take(end - rest.data());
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

Array readNpy(const std::string &label, const Bytes &file) {
  Cursor cursor(file.view(), text(label, " is truncated, or not in NumPy's .npy format"));
  cursor.require(cursor.accept("\x93NUMPY"));
  auto major = cursor.read<uint8_t>();
  cursor.take(1);
  cursor.require(major >= 1 && major <= 3);
  Cursor header = cursor.split(major == 1 ? cursor.read<uint16_t>() : cursor.read<uint32_t>());

  Element element = readElement(valueOf(header, "descr"), label);
  Array array(label, element, readShape(valueOf(header, "shape")), file.part(cursor.rest()));
  if (valueOf(header, "fortran_order").accept("True"))
    array.bytes = toRowMajor(array);
  return array;
}

} // namespace acc::runtime
