#include "Ptx.h"

#include "Fault.h"

#include <algorithm>
#include <cctype>
#include <ranges>

namespace acc::emulator::ptx {
namespace {

bool isAmong(char c, std::string_view marks) { return marks.find(c) != std::string_view::npos; }

/// Words and single marks, without comments.
std::vector<std::string> tokenize(std::string_view source) {
  auto isInWord = [](char c) { return std::isalnum(c) || isAmong(c, "_$%.-"); };
  std::vector<std::string> tokens;
  while (!source.empty()) {
    size_t length = std::ranges::find_if_not(source, isInWord) - source.begin();
    if (source.starts_with("//"))
      length = std::min(source.find('\n'), source.size());
    else if (!std::isspace(source.front()))
      tokens.emplace_back(source.substr(0, std::max<size_t>(length, 1)));
    source.remove_prefix(std::max<size_t>(length, 1));
  }
  return tokens;
}

bool isNumber(const std::string &word) { return std::isdigit(word[0]) || word[0] == '-'; }

/// Floats are written as their bits, after 0f or 0d.
uint64_t bitsOf(const std::string &number) {
  bool isFloat = number.starts_with("0f") || number.starts_with("0d");
  return isFloat ? std::stoull(number.substr(2), nullptr, 16) : std::stoull(number, nullptr, 0);
}

class Parser {
public:
  explicit Parser(std::string_view source) : tokens(tokenize(source)) {}

  Kernel parse() {
    while (position < tokens.size())
      parseStatement();
    for (const auto &[branch, label] : branches)
      kernel.instructions[branch].target = labels.at(label);
    return std::move(kernel);
  }

private:
  const std::string &next() { return tokens.at(position++); }

  bool accept(std::string_view token) {
    bool matches = position < tokens.size() && tokens[position] == token;
    position += matches;
    return matches;
  }

  void parseStatement() {
    if (accept(".entry")) {
      kernel.name = next();
    } else if (accept(".maxntid")) {
      kernel.mostThreads = bitsOf(next());
    } else if (accept(".version") || accept(".target") || accept(".address_size") ||
               tokens[position] == ".visible" || isAmong(tokens[position][0], "(){},;")) {
      next();
    } else if (accept(".reg") || accept(".pragma")) {
      while (next() != ";") {
      }
    } else if (accept(".param") || accept(".shared") || accept(".local")) {
      parseVariable(tokens[position - 1].substr(1));
    } else if (tokens.at(position + 1) == ":") {
      labels[next()] = kernel.instructions.size();
      next();
    } else {
      parseInstruction();
    }
  }

  /// ".align 8 .b8 name[256]", or ".u64 .ptr .align 1 name".
  void parseVariable(const std::string &space) {
    constexpr size_t alignment = 8;
    size_t bytes = 0;
    while (tokens[position].starts_with('.')) {
      if (accept(".align"))
        next();
      else if (!accept(".ptr") && !accept(".global"))
        bytes = bitsOf(next().substr(2)) / 8;
    }
    size_t offset = (kernel.bytes[space] + alignment - 1) / alignment * alignment;
    kernel.constants[registerOf(next())] = offset;
    if (accept("[")) {
      bytes *= bitsOf(next());
      next();
    }
    kernel.bytes[space] = offset + bytes;
    if (space == "param")
      kernel.parameters.push_back({offset, bytes});
  }

  void parseInstruction() {
    size_t first = position;
    Instruction instruction;
    if (accept("@")) {
      instruction.guardIsNegated = accept("!");
      instruction.guard = registerOf(next());
    }
    for (auto word : std::views::split(next(), '.'))
      instruction.words.emplace_back(word.begin(), word.end());
    if (instruction.words[0] == "bra")
      branches[kernel.instructions.size()] = next();
    while (!accept(";")) {
      instruction.operands.push_back(parseOperand());
      accept(",");
    }
    for (size_t index = first; index < position; ++index)
      instruction.source += ' ' + tokens[index];
    kernel.instructions.push_back(std::move(instruction));
  }

  Operand parseOperand() {
    Operand operand;
    if (accept("{")) {
      do
        operand.registers.push_back(registerOf(next()));
      while (next() != "}");
    } else if (accept("[")) {
      operand.registers = {registerOf(next())};
      operand.offset = accept("+") ? static_cast<int64_t>(bitsOf(next())) : 0;
      next();
    } else {
      operand.registers = {registerOf(next())};
    }
    return operand;
  }

  Register registerOf(const std::string &word) {
    Register number = kernel.registers.try_emplace(word, kernel.registers.size()).first->second;
    if (isNumber(word))
      kernel.constants[number] = bitsOf(word);
    return number;
  }

  std::vector<std::string> tokens;
  size_t position = 0;
  Kernel kernel;
  std::map<std::string, size_t> labels;
  std::map<size_t, std::string> branches;
};

} // namespace

Kernel parse(std::string_view source) { return Parser(source).parse(); }

} // namespace acc::emulator::ptx
