// A kernel as its PTX states it, for the part of the language that LLVM writes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace acc::emulator::ptx {

/// Constants, addresses of variables and special registers all get a register too.
using Register = size_t;

struct Operand {
  /// Several for a vector.
  std::vector<Register> registers;
  /// What an address adds to its register.
  int64_t offset = 0;
};

struct Instruction {
  /// "ld", "global", "b32".
  std::vector<std::string> words;
  std::vector<Operand> operands;
  std::optional<Register> guard;
  bool guardIsNegated = false;
  /// The instruction that a branch goes to.
  size_t target = 0;
  std::string source;
};

struct Kernel {
  struct Parameter {
    size_t offset, bytes;
  };

  std::string name;
  std::vector<Parameter> parameters;
  /// The size of each state space: "param", "shared" and "local".
  std::map<std::string, size_t> bytes;
  size_t mostThreads = 1024;
  std::map<std::string, Register> registers;
  std::map<Register, uint64_t> constants;
  std::vector<Instruction> instructions;
};

Kernel parse(std::string_view source);

} // namespace acc::emulator::ptx
