#include "data/Element.h"

#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <limits>
#include <utility>

namespace acc::runtime {

using program::DType;

namespace {

constexpr std::array<ElementTraits, 13> elements{{
    {Element::Bool, 1, "bool", "b1", "BOOL", 9},
    {Element::U8, 1, "uint8", "u1", "U8", 2},
    {Element::I8, 1, "int8", "i1", "I8", 3},
    {Element::U16, 2, "uint16", "u2", "U16", 4},
    {Element::I16, 2, "int16", "i2", "I16", 5},
    {Element::U32, 4, "uint32", "u4", "U32", 12},
    {Element::I32, 4, "int32", "i4", "I32", 6},
    {Element::U64, 8, "uint64", "u8", "U64", 13},
    {Element::I64, 8, "int64", "i8", "I64", 7},
    {Element::F16, 2, "float16", "f2", "F16", 10},
    {Element::BF16, 2, "bfloat16", "", "BF16", 16},
    {Element::F32, 4, "float32", "f4", "F32", 1},
    {Element::F64, 8, "float64", "f8", "F64", 11},
}};

/// The upper half of a float.
class BFloat16 {
public:
  BFloat16() = default;
  explicit BFloat16(double value) {
    auto whole = std::bit_cast<uint32_t>(static_cast<float>(value));
    uint32_t toNearestEven = 0x7fffU + ((whole >> 16U) & 1U);
    bits = std::isnan(value) ? 0x7fc0U : (whole + toNearestEven) >> 16U;
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16U); }

private:
  uint16_t bits = 0;
};

/// Each returns whether the value fits.
template <std::integral From, std::integral To>
bool assign(From value, To &result) {
  result = static_cast<To>(value); // NOLINT(bugprone-signed-char-misuse): an int8 is a number.
  return std::cmp_equal(value, +result);
}

template <typename From, typename To>
bool assign(From value, To &result) {
  auto wide = static_cast<double>(value);
  if constexpr (std::integral<To>) {
    // Unlike the largest value, the one past it is exact as a double.
    using Limits = std::numeric_limits<To>;
    bool inRange = wide >= Limits::min() && wide < std::ldexp(1.0, Limits::digits);
    result = static_cast<To>(inRange ? wide : 0);
    return inRange && static_cast<double>(result) == wide;
  } else {
    result = static_cast<To>(wide);
    if constexpr (std::integral<From>) {
      From back{};
      return assign(result, back) && back == value;
    }
    return std::isfinite(static_cast<double>(result)) || !std::isfinite(wide);
  }
}

template <typename From, typename To>
std::optional<std::string> convertEach(std::string_view source, std::byte *destination) {
  for (size_t i = 0; i < source.size() / sizeof(From); ++i) {
    From value;
    To result;
    std::memcpy(&value, &source[i * sizeof value], sizeof value);
    if (!assign(value, result)) {
      if constexpr (std::integral<From>)
        return std::to_string(value);
      else
        return text(std::setprecision(std::numeric_limits<double>::digits10),
                    static_cast<double>(value));
    }
    std::memcpy(destination + i * sizeof result, &result, sizeof result);
  }
  return std::nullopt;
}

/// A converter for each pair of types.
template <typename... Types>
struct Converters {
  /// A stored Bool may be any byte, so it is read as one.
  template <typename From>
  static constexpr std::array from{convertEach<From, bool>, convertEach<From, Types>...};
  static constexpr std::array table{from<uint8_t>, from<Types>...};
};

/// In the order of Element, after Bool.
constexpr auto converters = Converters<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t,
                                       uint64_t, int64_t, _Float16, BFloat16, float, double>::table;
static_assert(converters.size() == elements.size());

} // namespace

std::span<const ElementTraits> allElements() { return elements; }

const ElementTraits &traits(Element element) { return elements.at(static_cast<size_t>(element)); }

Element elementOf(DType type) {
  return std::ranges::find(elements, program::name(type), &ElementTraits::name)->element;
}

std::optional<std::string> convert(Element from, std::string_view source, Element to,
                                   std::byte *destination) {
  // Kernels rely on a Bool being 0 or 1, so those are checked even when the types agree.
  if (from == to && to != Element::Bool) {
    std::ranges::copy(std::as_bytes(std::span(source)), destination);
    return std::nullopt;
  }
  return converters.at(static_cast<size_t>(from)).at(static_cast<size_t>(to))(source, destination);
}

} // namespace acc::runtime
