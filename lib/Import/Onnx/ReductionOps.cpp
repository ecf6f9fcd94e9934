#include "Node.h"

namespace acc::importer {

namespace {

Value keepingDims(Node &n, Value reduced, Value x, ArrayRef<int64_t> dims) {
  if (n.integer("keepdims", 1) == 0)
    return reduced;
  Shape shape(shapeOf(x));
  for (int64_t dim : dims)
    shape[dim] = 1;
  return n.b.reshape(reduced, shape);
}

using Reducer = Expr (*)(Builder &, Expr, ArrayRef<int64_t>);

Importer reducing(Reducer reduce, bool needsFloats = false) {
  return [=](Node &n) {
    Expr x = needsFloats ? n.floats(0) : n.input(0);
    Dims dims = n.axes(n.list(1, "axes").value_or(Dims()), rankOf(x));
    if (dims.empty() && n.integer("noop_with_empty_axes", 0) == 0)
      dims = dimRange(0, rankOf(x));
    return keepingDims(n, reduce(n.b, x, dims), x, dims);
  };
}

template <Reduction Kind>
Expr plainly(Builder &b, Expr x, ArrayRef<int64_t> dims) {
  return b.reduce(Kind, x, dims);
}

/// As in PyTorch, a zero vector's norm has a zero gradient.
Expr euclideanNorm(Builder &b, Expr x, ArrayRef<int64_t> dims) {
  Expr squares = b.sum(x * x, dims);
  Expr isZero = equal(squares, 0.0);
  return b.select(isZero, 0.0, b.sqrt(b.select(isZero, 1.0, squares)));
}

Expr logSumExp(Builder &b, Expr x, ArrayRef<int64_t> dims) {
  Expr largest = b.stopGradient(b.reduce(Reduction::Max, x, dims));
  largest = b.select(b.abs(largest) < HUGE_VAL, largest, 0.0);
  return b.log(b.sum(b.exp(x - b.spread(largest, x, dims)), dims)) + largest;
}

Importer locating(Reduction extreme) {
  return [extreme](Node &n) {
    Builder &b = n.b;
    Expr x = n.input(0);
    int64_t dim = n.axis(n.integer("axis", 0), rankOf(x));
    bool last = n.integer("select_last_index", 0) != 0;
    Expr isExtreme = equal(x, b.spread(b.reduce(extreme, x, dim), x, dim));
    Expr candidates = b.select(isExtreme, b.iota(shapeOf(x), dim),
                               last ? 0.0 : static_cast<double>(shapeOf(x)[dim] - 1));
    return keepingDims(n, b.reduce(last ? Reduction::Max : Reduction::Min, candidates, dim), x,
                       dim);
  };
}

/// A masked sum for each element: quadratic in the axis, but never stored.
Value cumulativeSum(Node &n) {
  Builder &b = n.b;
  Expr x = n.input(0);
  int64_t dim = n.axis(static_cast<int64_t>(std::clamp(n.knownNumber(1), -1e9, 1e9)), rankOf(x));
  Shape pairs(shapeOf(x));
  pairs.insert(pairs.begin() + dim, shapeOf(x)[dim]);
  Expr source = b.iota(pairs, dim);
  Expr destination = b.iota(pairs, dim + 1);
  if (n.integer("reverse", 0) != 0)
    std::swap(source, destination);
  Expr counts = n.integer("exclusive", 0) != 0 ? source < destination : source <= destination;
  return b.sum(b.select(counts, b.broadcast(x, pairs, otherDims(dim + 1, rankOf(x) + 1)), 0.0),
               dim);
}

/// Ranks each element by counting those that beat it: quadratic in the axis, but never stored.
Value topK(Node &n) {
  Builder &b = n.b;
  Expr x = n.input(0);
  int64_t dim = n.axis(n.integer("axis", -1), rankOf(x));
  double count = n.has(1) ? n.knownNumber(1) : static_cast<double>(n.integer("k", 0));
  n.require(count >= 0 && count <= static_cast<double>(shapeOf(x)[dim]), "it cannot take ", count,
            " of ", shapeOf(x)[dim]);
  Shape pairs(shapeOf(x));
  pairs.insert(pairs.begin() + dim, shapeOf(x)[dim]);
  Dims alongFirst = otherDims(dim + 1, rankOf(x) + 1);
  Expr rival = b.broadcast(x, pairs, alongFirst);
  Expr own = b.broadcast(x, pairs, otherDims(dim, rankOf(x) + 1));
  Expr rivalPlace = b.iota(pairs, dim);
  Expr isEarlier = rivalPlace < b.iota(pairs, dim + 1);
  Expr winsTie = b.logicalAnd(isEarlier, equal(rival, own));
  Expr beats = b.logicalOr(winsTie, n.integer("largest", 1) != 0 ? rival > own : rival < own);
  Expr ranks = b.sum(b.convert(beats, b.getI64Type()), dim);

  pairs[dim + 1] = static_cast<int64_t>(count);
  Expr place = b.iota(pairs, dim + 1);
  Expr hasPlace = equal(place, b.broadcast(ranks, pairs, alongFirst));
  Expr indices = b.reduce(Reduction::Max, b.select(hasPlace, b.iota(pairs, dim), 0.0), dim);
  n.setOutput(1, indices);
  return b.gather(x, indices, withSize(dimRange(0, rankOf(x)), dim, -1), shapeOf(indices));
}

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

void addReductionOps(OpTable &table) {
  using Over = ArrayRef<int64_t>;
  table.insert({
      {"ReduceSum", reducing(plainly<Reduction::Sum>)},
      {"ReduceMax", reducing(plainly<Reduction::Max>)},
      {"ReduceMin", reducing(plainly<Reduction::Min>)},
      {"ReduceProd", reducing(plainly<Reduction::Product>)},
      {"ReduceMean", reducing([](Builder &b, Expr x, Over dims) { return b.mean(x, dims); })},
      {"ReduceL1", reducing([](Builder &b, Expr x, Over dims) { return b.sum(b.abs(x), dims); })},
      {"ReduceSumSquare",
       reducing([](Builder &b, Expr x, Over dims) { return b.sum(x * x, dims); })},
      {"ReduceL2", reducing(euclideanNorm, /*needsFloats=*/true)},
      {"ReduceLogSumExp", reducing(logSumExp, /*needsFloats=*/true)},
      {"ArgMax", locating(Reduction::Max)},
      {"ArgMin", locating(Reduction::Min)},
      {"TopK", topK},
      {"CumSum", cumulativeSum},
      {"MatMul", matmul},
      {"Gemm", gemm},
      {"Einsum", einsum},
  });
}

} // namespace acc::importer
