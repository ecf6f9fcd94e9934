#include "data/Element.h"

#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cmath>
#include <cstring>
#include <utility>

namespace acc::runtime {

using program::DType;

namespace {

constexpr std::array<ElementTraits, 13> elements{{
    {Element::Bool, 1, "bool", "b1", "BOOL"},
    {Element::U8, 1, "uint8", "u1", "U8"},
    {Element::I8, 1, "int8", "i1", "I8"},
    {Element::U16, 2, "uint16", "u2", "U16"},
    {Element::I16, 2, "int16", "i2", "I16"},
    {Element::U32, 4, "uint32", "u4", "U32"},
    {Element::I32, 4, "int32", "i4", "I32"},
    {Element::U64, 8, "uint64", "u8", "U64"},
    {Element::I64, 8, "int64", "i8", "I64"},
    {Element::F16, 2, "float16", "f2", "F16"},
    {Element::BF16, 2, "bfloat16", "", "BF16"},
    {Element::F32, 4, "float32", "f4", "F32"},
    {Element::F64, 8, "float64", "f8", "F64"},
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
  result = static_cast<To>(wide);
  return std::isfinite(static_cast<double>(result)) || !std::isfinite(wide);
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
        return text(static_cast<double>(value));
    }
    std::memcpy(destination + i * sizeof result, &result, sizeof result);
  }
  return std::nullopt;
}

template <typename From>
std::optional<std::string> convertFrom(std::string_view source, DType to, std::byte *destination) {
  if constexpr (std::integral<From>)
    return to == DType::Bool  ? convertEach<From, bool>(source, destination)
           : to == DType::I32 ? convertEach<From, int32_t>(source, destination)
                              : convertEach<From, int64_t>(source, destination);
  else
    return to == DType::F16    ? convertEach<From, _Float16>(source, destination)
           : to == DType::BF16 ? convertEach<From, BFloat16>(source, destination)
                               : convertEach<From, float>(source, destination);
}

} // namespace

std::span<const ElementTraits> allElements() { return elements; }

const ElementTraits &traits(Element element) { return elements.at(static_cast<size_t>(element)); }

Element elementOf(DType type) {
  return std::ranges::find(elements, program::name(type), &ElementTraits::name)->element;
}

std::optional<std::string> convert(Element from, std::string_view source, DType to,
                                   std::byte *destination) {
  assert(converts(from, to));
  // Kernels rely on a Bool being 0 or 1, so those are checked even when the types agree.
  if (from == elementOf(to) && to != DType::Bool) {
    std::ranges::copy(std::as_bytes(std::span(source)), destination);
    return std::nullopt;
  }
  // In the order of Element.
  constexpr std::array converters{
      convertFrom<uint8_t>, convertFrom<uint8_t>,  convertFrom<int8_t>,   convertFrom<uint16_t>,
      convertFrom<int16_t>, convertFrom<uint32_t>, convertFrom<int32_t>,  convertFrom<uint64_t>,
      convertFrom<int64_t>, convertFrom<_Float16>, convertFrom<BFloat16>, convertFrom<float>,
      convertFrom<double>};
  static_assert(converters.size() == elements.size());
  return converters.at(static_cast<size_t>(from))(source, to, destination);
}

} // namespace acc::runtime
