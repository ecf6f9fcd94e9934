// Attention's work on one row of scores, vectorised for the processor that runs it.
#pragma once

#include <cstdint>

namespace acc::runtime::cpu {

/// Turns scores into probabilities, after adding `bias` unless it is null. A row that is all
/// -infinity becomes zeros. A NaN spreads.
void softmaxRow(float *scores, const float *bias, int64_t count);

/// How much of a row of a bias is left without the -infinity at its end.
int64_t lengthBeforeMask(const float *bias, int64_t count);

/// Zeroes element j if `uniform(key, firstCounter + j) < rate`, and scales the others up.
void dropRow(float *values, int64_t count, uint64_t key, uint32_t firstCounter, float rate);

/// Turns the gradient of a row of probabilities into that of its scores.
void softmaxGradientRow(float *gradient, const float *probabilities, int64_t count);

} // namespace acc::runtime::cpu
