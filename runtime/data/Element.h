// The element types that files hold, and their conversion.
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
  uint64_t onnxCode;
};

std::span<const ElementTraits> allElements();
const ElementTraits &traits(Element element);
Element elementOf(program::DType type);

inline bool isFloat(Element element) { return element >= Element::F16; }

/// Converts elements, which need not be aligned. A float may be rounded to the nearest of another
/// width; any other value must stay exactly what it is. Stops at the first that does not fit `to`,
/// and returns it as text.
std::optional<std::string> convert(Element from, std::string_view source, Element to,
                                   std::byte *destination);

} // namespace acc::runtime
