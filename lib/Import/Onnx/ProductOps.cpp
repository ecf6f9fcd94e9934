// Matrix products, as contractions of lettered dimensions.

#include "Node.h"

namespace acc::importer {

namespace {

/// A tensor with a letter for each dimension.
struct Lettered {
  Value value;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  int64_t sizeOf(char letter) const { return shapeOf(value)[letters.find(letter)]; }

  void sumAway(Builder &b, function_ref<bool(char)> goes) {
    Dims dims = llvm::filter_to_vector(dimRange(0, rankOf(value)),
                                       [&](int64_t dim) { return goes(letters[dim]); });
    value = b.sum(value, dims);
    for (int64_t dim : llvm::reverse(dims))
      letters.erase(dim, 1);
  }
};

/// Contracts two tensors, keeping the letters in `wanted`. A size of 1 broadcasts.
Lettered contract(Node &n, Lettered x, Lettered y, const std::string &wanted) {
  auto isWanted = [&](char letter) { return wanted.find(letter) != std::string::npos; };
  for (auto [one, other] : {std::pair(&x, &y), {&y, &x}})
    one->sumAway(n.b, [&](char letter) {
      return other->has(letter) && one->sizeOf(letter) == 1 && other->sizeOf(letter) != 1;
    });
  for (auto [one, other] : {std::pair(&x, &y), {&y, &x}})
    one->sumAway(n.b, [&](char letter) { return !other->has(letter) && !isWanted(letter); });
  for (char letter : x.letters)
    n.require(!y.has(letter) || x.sizeOf(letter) == y.sizeOf(letter), "cannot multiply ",
              formatShape(shapeOf(x.value)), " by ", formatShape(shapeOf(y.value)));
  std::string letters;
  for (char letter : wanted)
    if ((x.has(letter) || y.has(letter)) && letters.find(letter) == std::string::npos)
      letters += letter;
  return {n.b.dot({x.letters, y.letters, letters}, x.value, y.value), letters};
}

/// Letters for `count` dimensions that broadcast from the right. No formula can spell them.
std::string batchLetters(int64_t count) {
  std::string letters;
  while (count > 0)
    letters += static_cast<char>(count--);
  return letters;
}

Value matmul(Node &n) {
  Expr x = n.floats(0);
  Expr y = n.floats(1);
  n.require(rankOf(x) > 0 && rankOf(y) > 0, "it cannot multiply a scalar");
  n.require(shapeOf(x).back() == shapeOf(y)[std::max<int64_t>(rankOf(y) - 2, 0)],
            "cannot multiply ", formatShape(shapeOf(x)), " by ", formatShape(shapeOf(y)));
  return contract(n, {x, rankOf(x) == 1 ? "k" : batchLetters(rankOf(x) - 2) + "mk"},
                  {y, rankOf(y) == 1 ? "k" : batchLetters(rankOf(y) - 2) + "kn"},
                  batchLetters(std::max(rankOf(x), rankOf(y)) - 2) + "mn")
      .value;
}

Value gemm(Node &n) {
  Lettered x{n.floats(0), n.integer("transA", 0) != 0 ? "km" : "mk"};
  Lettered y{n.floats(1), n.integer("transB", 0) != 0 ? "nk" : "kn"};
  n.require(rankOf(x.value) == 2 && rankOf(y.value) == 2 && x.sizeOf('k') == y.sizeOf('k'),
            "cannot multiply ", formatShape(shapeOf(x.value)), " by ",
            formatShape(shapeOf(y.value)));
  Expr result = n.b(contract(n, x, y, "mn").value) * n.number("alpha", 1);
  return n.has(2) ? result + n.broadcastTo(n.floats(2) * n.number("beta", 1), shapeOf(result))
                  : result;
}

/// Spells out a term's "...", which stands for `dots` dimensions.
std::string expandTerm(Node &n, StringRef term, int64_t dots) {
  auto [before, after] = term.split("...");
  std::string letters =
      before.str() + (term.contains("...") ? batchLetters(dots) : "") + after.str();
  for (char letter : before.str() + after.str())
    n.require(llvm::isAlpha(letter) && llvm::count(letters, letter) == 1, "the term '", term.str(),
              "' must have distinct letters");
  return letters;
}

Value einsum(Node &n) {
  std::string equation = n.word("equation", "");
  llvm::erase(equation, ' ');
  auto [left, right] = StringRef(equation).split("->");
  SmallVector<StringRef> terms;
  left.split(terms, ',');
  n.require(static_cast<int>(terms.size()) == n.proto.input_size(),
            "it needs a term for each input");
  SmallVector<Lettered> operands;
  int64_t mostDots = 0;
  for (auto [index, term] : llvm::enumerate(terms)) {
    Value x = n.floats(static_cast<int>(index));
    int64_t dots = term.contains("...") ? rankOf(x) - static_cast<int64_t>(term.size()) + 3 : 0;
    operands.push_back({x, expandTerm(n, term, dots)});
    n.require(operands.back().letters.size() == shapeOf(x).size(), "the term '", term.str(),
              "' does not fit ", formatShape(shapeOf(x)));
    mostDots = std::max(mostDots, dots);
  }
  std::string implicit = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter)
    if (llvm::isAlpha(letter) && left.count(letter) == 1)
      implicit += letter;
  std::string output = expandTerm(n, left.size() < equation.size() ? right : implicit, mostDots);

  Lettered result = operands.front();
  for (size_t next = 1; next < operands.size(); ++next) {
    std::string wanted = output;
    for (const Lettered &later : llvm::drop_begin(operands, next + 1))
      wanted += later.letters;
    result = contract(n, result, operands[next], wanted);
  }
  result.sumAway(n.b, [&](char letter) { return output.find(letter) == std::string::npos; });
  n.require(result.letters.size() == output.size(), "its result has a letter that no input has");
  return n.b.transpose(result.value, llvm::map_to_vector(output, [&](char letter) {
                         return static_cast<int64_t>(result.letters.find(letter));
                       }));
}

} // namespace

void addProductOps(OpTable &table) {
  table.insert({
      {"MatMul", matmul},
      {"Gemm", gemm},
      {"Einsum", einsum},
  });
}

} // namespace acc::importer
