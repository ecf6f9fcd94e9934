// PTX's types, as ways to read and write a register's bits.
#pragma once

#include "Numbers.h"

#include <bit>
#include <optional>
#include <string>

namespace acc::emulator::ptx {

/// Holds every value of every integer type.
using Integer = __int128;

struct Type {
  /// Nothing if the word is some other modifier.
  static std::optional<Type> named(const std::string &word) {
    if (word == "pred")
      return Type{1};
    size_t digits = word.find_first_of("1368");
    std::string kind = word.substr(0, digits);
    if (digits == std::string::npos ||
        (kind != "b" && kind != "u" && kind != "s" && kind != "f" && kind != "bf"))
      return std::nullopt;
    int bits = std::stoi(word.substr(digits));
    return Type{.bits = bits,
                .isSigned = kind == "s",
                .isFloat = kind.ends_with('f'),
                .isPair = word.ends_with("x2"),
                .format = bits != 16    ? Format::F32
                          : kind == "f" ? Format::F16
                                        : Format::BF16};
  }

  uint64_t truncate(uint64_t value) const { return value & ~uint64_t{0} >> (64 - bits); }

  Integer integer(uint64_t value) const {
    return isSigned ? Integer{static_cast<int64_t>(value << (64 - bits)) >> (64 - bits)}
                    : Integer{truncate(value)};
  }

  double real(uint64_t value) const {
    return bits == 64   ? std::bit_cast<double>(value)
           : bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(value))
                        : decode(format, truncate(value));
  }

  uint64_t round(double value) const {
    return bits == 64   ? std::bit_cast<uint64_t>(value)
           : bits == 32 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                        : encode(format, static_cast<float>(value));
  }

  /// Of one element, if it is a pair.
  int bits = 0;
  bool isSigned = false, isFloat = false, isPair = false;
  Format format = Format::F32;
};

} // namespace acc::emulator::ptx
