#include "acc/Program/Binding.h"

#include "Fields.h"

#include <functional>

namespace acc::program {
namespace {

/// It goes through the same fields as serialization, so that no address can be missed.
struct AddressVisitor {
  Space space;
  std::function<void(Address &)> found;

  void operator()(auto &...values) { (visit(values), ...); }

  void visit(Address &address) {
    if (address.space == space)
      found(address);
  }
  template <typename T>
  void visit(T &value) {
    if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
      return;
    } else if constexpr (std::ranges::range<T>) {
      for (auto &element : value)
        visit(element);
    } else if constexpr (requires { value.has_value(); }) {
      if (value)
        visit(*value);
    } else if constexpr (requires { value.index(); }) {
      std::visit(std::ref(*this), value);
    } else {
      serialize(*this, value);
    }
  }
};

} // namespace

Function bindState(Function function, std::span<const Address> addresses) {
  AddressVisitor{Space::State, [&](Address &x) { x = addresses[x.buffer] + x.offset; }}(
      function.instructions, function.skippedSteps);
  return function;
}

std::set<int64_t> stateUsedBy(Function function) {
  std::set<int64_t> numbers;
  AddressVisitor{Space::State,
                 [&](Address &x) { numbers.insert(x.buffer); }}(function.instructions);
  return numbers;
}

std::vector<Instruction> bindFrames(std::vector<Instruction> instructions,
                                    std::span<const Offset> frames) {
  AddressVisitor{Space::Frame, [&](Address &x) { x = frames[x.buffer] + x.offset; }}(instructions);
  return instructions;
}

} // namespace acc::program
