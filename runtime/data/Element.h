// The element types that files hold, and their conversion to a program's.
#pragma once

#include "acc/Program/Program.h"

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace acc::runtime {

enum class Element : uint8_t { Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64 };

struct ElementTraits {
  Element element;
  int64_t bytes;
  std::string_view name;
  /// NumPy's code without the byte order, or "" if NumPy has none.
  std::string_view numpyCode;
  std::string_view safetensorsCode;
};

std::span<const ElementTraits> allElements();
const ElementTraits &traits(Element element);
Element elementOf(program::DType type);

inline bool isFloat(Element element) { return element >= Element::F16; }

/// Floats convert to floats. Integers and booleans convert to each other.
inline bool converts(Element from, program::DType to) {
  return isFloat(from) == isFloat(elementOf(to));
}

/// Converts elements, which need not be aligned, rounding floats to the nearest. Stops at the
/// first value outside the range of `to`, and returns it as text.
std::optional<std::string> convert(Element from, std::string_view source, program::DType to,
                                   std::byte *destination);

} // namespace acc::runtime
