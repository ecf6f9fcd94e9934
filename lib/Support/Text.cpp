#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <iomanip>
#include <numeric>
#include <vector>

namespace acc {

std::string formatBytes(int64_t bytes) {
  if (bytes < 1024)
    return text(bytes, " B");
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit)
    amount /= 1024;
  return text(std::fixed, std::setprecision(2), amount, ' ', units[unit]);
}

std::string formatExact(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

std::string formatShape(std::span<const int64_t> shape) {
  std::vector<std::string> sizes;
  for (int64_t size : shape)
    sizes.push_back(std::to_string(size));
  return text('[', join(sizes, ", "), ']');
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string joined;
  for (size_t i = 0; i < parts.size(); ++i)
    joined.append(i ? separator : "").append(parts[i]);
  return joined;
}

/// Levenshtein's distance.
static size_t editDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string suggestion(std::string_view word, std::span<const std::string> candidates) {
  size_t tooFar = std::max<size_t>(2, word.size() / 3) + 1;
  std::string best;
  for (const std::string &candidate : candidates) {
    size_t distance = editDistance(word, candidate);
    if (distance < std::min({tooFar, word.size(), candidate.size()})) {
      tooFar = distance;
      best = text("; did you mean '", candidate, "'?");
    }
  }
  return best;
}

static std::string shellWord(const std::string &word) {
  auto plain = [](unsigned char letter) {
    return std::isalnum(letter) ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain))
    return word;
  std::string quoted = "'";
  for (char letter : word)
    quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string shellCommand(std::span<const std::string> words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shellWord);
  return join(quoted, " ");
}

} // namespace acc
