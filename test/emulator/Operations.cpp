#include "Operations.h"

#include "Fault.h"
#include "Types.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace acc::emulator::ptx {
namespace {

template <typename Visit>
void forEach(Lanes lanes, const Visit &visit) {
  for (; lanes != 0; lanes &= lanes - 1)
    visit(std::countr_zero(lanes));
}

/// The bits of an instruction's sources, in order.
using Sources = std::array<uint64_t, 4>;

Integer product(Integer x, Integer y) {
  return static_cast<Integer>(static_cast<unsigned __int128>(x) * y);
}

class Decoder {
public:
  Decoder(const Instruction &instruction, const std::string &kernel)
      : instruction(instruction), name(instruction.words[0]),
        place(text("kernel ", kernel, " at", instruction.source)) {
    for (const std::string &word : instruction.words)
      if (std::optional<Type> named = Type::named(word))
        types.push_back(*named);
    if (types.empty() || has("ftz") || has("sat") || has("rz") || has("rm") || has("rp"))
      refuse();
    type = types.back();
  }

  Operation decode() const {
    if (name == "ld" || name == "st")
      return access();
    if (name == "mov" || name == "cvta")
      return move();
    if (name == "shfl" || name == "vote")
      return exchange();
    if (name == "selp")
      return compute([](Sources x) { return x[2] & 1 ? x[0] : x[1]; });
    if (name == "setp")
      return compare();
    if (name == "cvt")
      return convert();
    return type.isFloat ? realArithmetic() : integerArithmetic();
  }

private:
  [[noreturn]] void refuse() const { fault(place, " is not emulated"); }

  bool has(std::string_view word) const { return std::ranges::count(instruction.words, word) > 0; }

  Register operand(size_t index) const { return instruction.operands.at(index).registers[0]; }

  template <typename Formula>
  Operation compute(Formula formula) const {
    std::array<Register, 5> at{};
    for (size_t index = 0; index < instruction.operands.size(); ++index)
      at.at(index) = operand(index);
    return [=](Warp &warp, Lanes lanes) {
      auto *all = warp.registers.data();
      forEach(lanes, [&](int lane) {
        all[at[0]][lane] = formula(
            Sources{all[at[1]][lane], all[at[2]][lane], all[at[3]][lane], all[at[4]][lane]});
      });
    };
  }

  template <typename Formula>
  Operation reals(Formula formula) const {
    auto one = [=, type = type](Sources x, int shift) {
      return type.round(
          formula(type.real(x[0] >> shift), type.real(x[1] >> shift), type.real(x[2] >> shift)));
    };
    if (type.isPair)
      return compute([=, bits = type.bits](Sources x) { return one(x, 0) | one(x, bits) << bits; });
    return compute([=](Sources x) { return one(x, 0); });
  }

  /// What reads the result truncates it to its own type.
  template <typename Formula>
  Operation integers(Formula formula) const {
    return compute([=, type = type](Sources x) {
      return static_cast<uint64_t>(formula(type.integer(x[0]), type.integer(x[1]), x[2]));
    });
  }

#define ACC_CASE(opcode, kind, formula)                                                            \
  if (name == (opcode))                                                                            \
  return kind([=]([[maybe_unused]] auto x, [[maybe_unused]] auto y, [[maybe_unused]] auto z) {     \
    return formula;                                                                                \
  })

  Operation realArithmetic() const {
    bool spreadsNaN = has("NaN");
    // An approximate division gives zero once the reciprocal is subnormal.
    double largestDivisor = has("approx") ? 0x1p126 : HUGE_VAL;
    ACC_CASE("add", reals, x + y);
    ACC_CASE("sub", reals, x - y);
    ACC_CASE("mul", reals, x * y);
    ACC_CASE("fma", reals, std::fma(x, y, z));
    ACC_CASE("div", reals, std::abs(y) > largestDivisor ? x * 0 : x / y);
    ACC_CASE("rcp", reals, 1 / x);
    ACC_CASE("neg", reals, -x);
    ACC_CASE("abs", reals, std::abs(x));
    ACC_CASE("copysign", reals, std::copysign(y, x));
    ACC_CASE("sqrt", reals, std::sqrt(x));
    ACC_CASE("rsqrt", reals, 1 / std::sqrt(x));
    ACC_CASE("ex2", reals, std::exp2(x));
    ACC_CASE("max", reals, spreadsNaN && std::isunordered(x, y) ? NAN : std::fmax(x, y));
    ACC_CASE("min", reals, spreadsNaN && std::isunordered(x, y) ? NAN : std::fmin(x, y));
    refuse();
  }

  Operation integerArithmetic() const {
    int bits = type.bits;
    int dropped = has("hi") ? bits : 0;
    ACC_CASE("add", integers, x + y);
    ACC_CASE("sub", integers, x - y);
    ACC_CASE("mul", integers, product(x, y) >> dropped);
    ACC_CASE("mad", integers, (product(x, y) >> dropped) + z);
    ACC_CASE("div", integers, y == 0 ? -1 : x / y);
    ACC_CASE("rem", integers, y == 0 ? -1 : x % y);
    ACC_CASE("neg", integers, -x);
    ACC_CASE("abs", integers, x < 0 ? -x : x);
    ACC_CASE("max", integers, std::max(x, y));
    ACC_CASE("min", integers, std::min(x, y));
    ACC_CASE("and", integers, x & y);
    ACC_CASE("or", integers, x | y);
    ACC_CASE("xor", integers, x ^ y);
    ACC_CASE("not", integers, ~x);
    ACC_CASE("popc", integers, std::popcount(static_cast<uint64_t>(x)));
    ACC_CASE("clz", integers, bits - std::bit_width(static_cast<uint64_t>(x)));
    return bitFields();
  }
#undef ACC_CASE

  /// These take counts, which are 32 bits wide whatever the type.
  Operation bitFields() const {
    auto count = [](uint64_t x) { return static_cast<int>(std::min<uint32_t>(x, 64)); };
    if (name == "shl")
      return compute([=](Sources x) { return count(x[1]) < 64 ? x[0] << count(x[1]) : 0; });
    if (name == "shr")
      return compute([=, type = type](Sources x) { return type.integer(x[0]) >> count(x[1]); });
    if (name == "bfe")
      return compute([=, type = type](Sources x) {
        return Type{count(x[2]), type.isSigned}.integer(type.integer(x[0]) >> count(x[1]));
      });
    if (name == "bfi")
      return compute([=](Sources x) {
        auto field = static_cast<uint64_t>(((Integer{1} << count(x[3])) - 1) << count(x[2]));
        return (x[1] & ~field) | (static_cast<uint64_t>(Integer{x[0]} << count(x[2])) & field);
      });
    if (name == "shf" && has("wrap"))
      return compute([isLeft = has("l")](Sources x) {
        uint64_t both = static_cast<uint32_t>(x[0]) | x[1] << 32;
        return isLeft ? both << x[2] % 32 >> 32 : both >> x[2] % 32;
      });
    if (name == "prmt" && instruction.words.size() == 2)
      return compute([](Sources x) {
        uint64_t bytes = static_cast<uint32_t>(x[0]) | x[1] << 32;
        uint64_t result = 0;
        for (int index = 0; index < 4; ++index) {
          uint64_t choice = x[2] >> 4 * index;
          auto byte = static_cast<int8_t>(bytes >> 8 * (choice & 7));
          result |= uint64_t{static_cast<uint8_t>(choice & 8 ? byte >> 7 : byte)} << 8 * index;
        }
        return result;
      });
    refuse();
  }

  Operation compare() const {
    std::string relation = instruction.words[1];
    bool ifUnordered = relation == "nan" || (relation.size() == 3 && relation.back() == 'u');
    relation.resize(2);
    bool always = has("num") || relation == "ne";
    bool ifLess = always || relation == "lt" || relation == "le";
    bool ifGreater = always || relation == "gt" || relation == "ge";
    bool ifEqual = has("num") || relation == "eq" || relation == "le" || relation == "ge";
    if (instruction.operands.size() != 3 || type.isPair ||
        !(ifLess || ifGreater || ifEqual || ifUnordered))
      refuse();
    auto holds = [=](auto x, auto y) -> uint64_t {
      return x < y ? ifLess : x > y ? ifGreater : x == y ? ifEqual : ifUnordered;
    };
    return compute([=, type = type](Sources x) {
      return type.isFloat ? holds(type.real(x[0]), type.real(x[1]))
                          : holds(type.integer(x[0]), type.integer(x[1]));
    });
  }

  Operation convert() const {
    Type to = types.front();
    Type from = types.back();
    if (to.isPair)
      return compute(
          [=](Sources x) { return to.round(from.real(x[0])) << 16 | to.round(from.real(x[1])); });
    if (!from.isFloat)
      return compute([=](Sources x) -> uint64_t {
        Integer value = from.integer(x[0]);
        return to.isFloat ? to.round(static_cast<double>(value)) : to.integer(value);
      });
    using Rounding = double (*)(double);
    Rounding toWhole = has("rni")   ? Rounding{std::nearbyint}
                       : has("rzi") ? Rounding{std::trunc}
                       : has("rmi") ? Rounding{std::floor}
                       : has("rpi") ? Rounding{std::ceil}
                                    : [](double x) { return x; };
    Integer most = (Integer{1} << (to.bits - to.isSigned)) - 1;
    return compute([=](Sources x) -> uint64_t {
      double value = toWhole(from.real(x[0]));
      if (to.isFloat)
        return to.round(value);
      auto whole = static_cast<Integer>(std::isnan(value) ? 0 : std::clamp(value, -1e20, 1e20));
      return std::clamp(whole, to.isSigned ? -most - 1 : 0, most);
    });
  }

  /// Also packs a vector into one register, or unpacks it.
  Operation move() const {
    std::vector<Register> to = instruction.operands[0].registers;
    std::vector<Register> from = instruction.operands[1].registers;
    if (name == "cvta" && !has("global"))
      refuse();
    if (to.size() == 1 && from.size() == 1)
      return compute([](Sources x) { return x[0]; });
    Type toPart{type.bits / static_cast<int>(to.size())};
    Type fromPart{type.bits / static_cast<int>(from.size())};
    return [=](Warp &warp, Lanes lanes) {
      forEach(lanes, [&](int lane) {
        uint64_t whole = 0;
        for (size_t part = 0; part < from.size(); ++part)
          whole |= fromPart.truncate(warp.registers[from[part]][lane]) << part * fromPart.bits;
        for (size_t part = 0; part < to.size(); ++part)
          warp.registers[to[part]][lane] = whole >> part * toPart.bits;
      });
    };
  }

  Operation exchange() const {
    if (!has("bfly") && !has("ballot"))
      refuse();
    return [to = operand(0), from = operand(1), distance = operand(2), isVote = has("ballot"),
            place = place](Warp &warp, Lanes lanes) {
      require(lanes == ~Lanes{0}, place, " lacks some threads of its warp");
      std::array offered = warp.registers[from];
      Lanes votes = 0;
      forEach(lanes, [&](int lane) { votes |= (offered[lane] & 1) << lane; });
      forEach(lanes, [&](int lane) {
        warp.registers[to][lane] =
            isVote ? votes : offered[(lane ^ warp.registers[distance][lane]) % warpSize];
      });
    };
  }

  Operation access() const {
    enum class Space : uint8_t { Global, Parameters, Shared, Local };
    Space space = has("param")    ? Space::Parameters
                  : has("shared") ? Space::Shared
                  : has("local")  ? Space::Local
                                  : Space::Global;
    bool loads = name == "ld";
    const Operand &address = instruction.operands[loads ? 1 : 0];
    return [=, values = instruction.operands[loads ? 0 : 1].registers, type = type,
            place = place](Warp &warp, Lanes lanes) {
      size_t each = type.bits / 8;
      size_t bytes = each * values.size();
      forEach(lanes, [&](int lane) {
        uint64_t at = warp.registers[address.registers[0]][lane] + address.offset;
        if (space == Space::Global && !warp.global.find(at, bytes))
          warp.global = allocationAt(at);
        size_t localBytes = warp.local.size() / warpSize;
        Allocation within =
            space == Space::Global       ? warp.global
            : space == Space::Parameters ? Allocation{0, warp.parameters}
            : space == Space::Shared
                ? Allocation{0, warp.shared}
                : Allocation{0, std::span(warp.local).subspan(lane * localBytes, localBytes)};
        std::byte *memory = within.find(at, bytes);
        if (!memory || (at & (bytes - 1)) != 0)
          fault(place, memory ? " is misaligned" : " is out of bounds");
        for (Register value : values) {
          uint64_t &bits = warp.registers[value][lane];
          if (loads) {
            std::memcpy(&bits, memory, each);
            bits = type.integer(bits);
          } else {
            std::memcpy(memory, &bits, each);
          }
          memory += each;
        }
      });
    };
  }

  const Instruction &instruction;
  std::string name, place;
  std::vector<Type> types;
  Type type;
};

} // namespace

Operation operationOf(const Instruction &instruction, const std::string &kernel) {
  return Decoder(instruction, kernel).decode();
}

} // namespace acc::emulator::ptx
