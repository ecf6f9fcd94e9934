// Matrix products, distances and attention.

#include "Call.h"

namespace acc::importer::aten {

namespace {

Rule product(StringRef second) {
  return [second](Call &c) { return matmul(c, c.self(), c.tensor(second)); };
}

/// beta * self + alpha * (first @ second), where a beta of zero hides even a NaN.
Rule addedProduct(StringRef first, StringRef second) {
  return [=](Call &c) {
    Expr result = matmul(c, c.floats(first), c.floats(second)) * c.number("alpha");
    double beta = c.number("beta");
    return beta == 0 ? result
                     : result + c.node.broadcastTo(c.floats("self") * beta, shapeOf(result));
  };
}

Expr einsum(Call &c, StringRef equation, ArrayRef<Value> operands) {
  c.require(!llvm::is_contained(operands, Value()), "an operand is None");
  return c.onnx("Einsum", operands, wordAttribute("equation", equation));
}

Value bilinear(Call &c) {
  Expr y = einsum(c, "...i,oij,...j->...o",
                  {c.floats("input1"), c.floats("weight"), c.floats("input2")});
  return c.has("bias") ? c.onnx("Add", {y, c.floats("bias")}) : y;
}

Value tensordot(Call &c) {
  Expr x = c.floats("self");
  Expr y = c.floats("other");
  std::string left = std::string("abcdefghijklmnop").substr(0, rankOf(x));
  std::string right = std::string("ABCDEFGHIJKLMNOP").substr(0, rankOf(y));
  for (auto [own, other] : llvm::zip(c.integers("dims_self"), c.integers("dims_other")))
    right[c.node.axis(other, rankOf(y))] = left[c.node.axis(own, rankOf(x))];
  std::string kept;
  llvm::copy_if(left + right, std::back_inserter(kept),
                [&](char letter) { return llvm::count(left + right, letter) == 1; });
  return einsum(c, text(left, ",", right, "->", kept), {x, y});
}

Value cosineSimilarity(Call &c) {
  SmallVector<Expr> both = c.promote({c.floats("x1"), c.floats("x2")});
  Shape shape = *broadcastShape(shapeOf(both[0]), shapeOf(both[1]));
  int64_t dim = c.node.axis(c.integer("dim"), std::ssize(shape));
  for (Expr &x : both) {
    x = c.b.broadcastTo(x, shape);
    x = x / c.b.spread(c.b.maximum(vectorNorm(c, x, 2, dim), c.number("eps")), x, dim);
  }
  return c.b.sum(both[0] * both[1], dim);
}

Value pairwiseDistance(Call &c) {
  Expr gaps = c.onnx("Sub", {c.floats("x1"), c.floats("x2")}) + c.number("eps");
  Expr distances = vectorNorm(c, gaps, c.number("p"), c.node.axis(-1, rankOf(gaps)));
  return c.flag("keepdim") ? c.unsqueeze(distances, -1) : distances;
}

Value allDistances(Call &c) {
  Expr gaps = c.onnx("Sub", {c.unsqueeze(c.floats("x1"), -2), c.unsqueeze(c.floats("x2"), -3)});
  return vectorNorm(c, gaps, c.number("p"), rankOf(gaps) - 1);
}

Value routedProduct(Call &c) {
  return c.b.routedDot(c.floats("self"), c.floats("weights"), c.tensor("experts"), false);
}

/// The rows are sorted by group, and `offs` says where each group ends.
Value groupedProduct(Call &c) {
  Expr rows = c.floats("self");
  Expr other = c.floats("mat2");
  c.require(c.has("offs") && !c.has("bias") && rankOf(rows) == 2 && rankOf(other) == 3,
            "it needs rows in groups, a matrix for each group, and no bias");
  Expr ends = c.b.convert(c.tensor("offs"), c.b.getI64Type());
  Shape shape{shapeOf(rows)[0], shapeOf(other)[0]};
  c.require(countOf(ends) == shape[1] && shapeOf(rows)[1] == shapeOf(other)[1],
            "the sizes of its operands disagree");
  Expr isPast = c.b.iota(shape, 0) >= c.b.broadcast(ends, shape, 1);
  Expr groups = c.b.sum(c.b.convert(isPast, c.b.getI64Type()), 1);
  groups = c.b.select(groups < static_cast<double>(shape[1]), groups, -1.0);
  return c.b.routedDot(rows, other, groups, false);
}

Value decode(Call &c) {
  Expr codes = c.b.convert(c.tensor("codes"), c.b.getI32Type());
  constexpr int64_t codesInWord = 8;
  auto type =
      RankedTensorType::get({shapeOf(codes)[0], codesInWord * shapeOf(codes)[1]}, c.b.getF32Type());
  return c.b.make<DecodeOp>(type, codes, c.floats("scales"), c.floats("levels"));
}

/// Any leading dimensions, as the batch and the heads that Attention expects.
Expr withFourDims(Call &c, Value x, ArrayRef<int64_t> leading) {
  c.require(rankOf(x) >= 2, "it needs matrices");
  if (leading.size() == 2 && rankOf(x) == 4 && shapeOf(x)[0] == leading[0])
    return c.b(x);
  Shape shape(leading);
  llvm::append_range(shape, shapeOf(x).take_back(2));
  if (leading.size() > 1 && rankOf(x) > 2)
    shape[leading.size() - 1] = shapeOf(x).take_back(3).front();
  ArrayRef<int64_t> matrix = shapeOf(x).take_back(2);
  return c.reshape(c.node.broadcastTo(x, shape),
                   {-1, leading.size() > 1 ? shape[leading.size() - 1] : 1, matrix[0], matrix[1]});
}

Value attention(Call &c) {
  Expr q = c.floats("query");
  c.require(rankOf(q) >= 2, "it needs matrices");
  ArrayRef<int64_t> leading = shapeOf(q).drop_back(2);
  SmallVector<Value> inputs;
  for (StringRef name : {"query", "key", "value"})
    inputs.push_back(withFourDims(c, c.floats(name), leading));
  if (Value mask = c.optional("attn_mask"))
    inputs.push_back(leading.size() == 2 || rankOf(mask) <= 2 ? mask
                                                              : withFourDims(c, mask, leading));
  SmallVector<onnx::AttributeProto> attributes{
      integerAttribute("is_causal", c.integer("is_causal")),
      numberAttribute("dropout_p", c.number("dropout_p"))};
  if (c.has("scale"))
    attributes.push_back(numberAttribute("scale", c.number("scale")));
  Expr y = c.onnx("Attention", inputs, attributes);
  return c.reshape(y, withSize(shapeOf(q), rankOf(q) - 1, shapeOf(y).back()));
}

} // namespace

Expr matmul(Call &c, Value x, Value y) { return c.onnx("MatMul", {x, y}); }

Expr linear(Call &c, Value x, Value weight, Value bias) {
  Expr y = matmul(c, x, c.onnx("Transpose", weight));
  return bias ? c.onnx("Add", {y, bias}) : y;
}

void addProductOps(OpTable &table) {
  addRules(
      table,
      {
          {"matmul linalg_matmul", product("other")},
          {"mm bmm", product("mat2")},
          {"mv", product("vec")},
          {"dot", product("tensor")},
          {"vdot", product("other")},
          {"addmm", addedProduct("mat1", "mat2")},
          {"addmv", addedProduct("mat", "vec")},
          {"baddbmm", addedProduct("batch1", "batch2")},
          {"outer ger",
           [](Call &c) {
             SmallVector<Expr> x = c.promote({c.unsqueeze(c.self(), -1), c.tensor("vec2")});
             return x[0] * x[1];
           }},
          {"linear",
           [](Call &c) { return linear(c, c.self(), c.tensor("weight"), c.optional("bias")); }},
          {"_grouped_mm", groupedProduct},
          {"_acc_routed_mm", routedProduct},
          {"_acc_decode", decode},
          {"bilinear", bilinear},
          {"einsum", [](Call &c) { return einsum(c, c.word("equation"), c.tensors("tensors")); }},
          {"tensordot", tensordot},
          {"cosine_similarity", cosineSimilarity},
          {"pairwise_distance", pairwiseDistance},
          {"cdist _cdist_forward", allDistances},
          {"scaled_dot_product_attention", attention},
      });
}

} // namespace acc::importer::aten
