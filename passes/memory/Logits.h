// Finding a language model's logits, once its loss has been decomposed.
#pragma once

#include "../Rewriting.h"

namespace acc {

struct Logits {
  /// Its result has more classes, which are its last dimension, than its input has features.
  DotOp product;
  int64_t classes = 0, features = 0;
  /// That result, and the tensors of its size that are made from it, up to its gradient.
  SetVector<Value> tensors;
};

/// The products whose rows go through a softmax.
std::vector<Logits> findLogits(func::FuncOp function);

} // namespace acc
