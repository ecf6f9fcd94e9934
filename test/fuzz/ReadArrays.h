// What the fuzzers, and the unit test that stands in for them, do with a file's bytes.
#pragma once

#include "acc/Support/Error.h"
#include "data/Array.h"

namespace acc::test {

/// Converts all of an array's elements to each type that a program has.
inline void useArray(const runtime::Array &array) {
  using runtime::Element;
  int64_t count = program::elementCount(array.shape);
  for (Element type : {Element::Bool, Element::I32, Element::I64, Element::BF16, Element::F32}) {
    std::vector<std::byte> converted(count * traits(type).bytes);
    convert(array.element, array.elements(0, count), type, converted.data());
  }
}

/// `format` is a file's extension. Returns whether all was read; only a fault of ours throws.
inline bool readArrays(std::string_view format, std::string contents) {
  runtime::Bytes file(std::move(contents));
  try {
    if (format == ".npy") {
      useArray(readNpy("x", file));
      return true;
    }
    for (const auto &[name, read] :
         format == ".npz" ? readNpz("x", file) : readSafetensors("x", file))
      useArray(read());
    return true;
  } catch (const InputError &) {
    return false;
  }
}

} // namespace acc::test
