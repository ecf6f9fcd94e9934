// What a model's output holds, as far as the ops that end in it tell.
#pragma once

#include "acc/IR/Builder.h"

namespace acc {

/// Scores whose softmax along `classDim` is the model's output.
struct Logits {
  Value scores;
  int64_t classDim = 0;
};

/// Nothing unless the output is a softmax, however it is spelt, or a blend or clamp of such.
std::optional<Logits> logitsBehindSoftmax(Builder &b, Value output);

/// The operand of a final sigmoid, or null.
Value logitsBehindSigmoid(Builder &b, Value output);

/// Whether the output has been through an exponential that leaves it positive, so that it holds
/// probabilities or rates rather than logits.
bool isExponential(Value output);

/// Whether a product with a weight lies on a way from one value to the other.
bool passesThroughLayer(Value from, Value to);

/// The dimension that holds the features of the last product.
std::optional<int64_t> featureDimOf(Value output);

} // namespace acc
