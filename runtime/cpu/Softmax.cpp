#include "cpu/Softmax.h"

#include "acc/Program/Random.h"
#include "cpu/Vectorised.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <initializer_list>
#include <numbers>

namespace acc::runtime::cpu {

/// e^x for x <= 0, to within two units in the last place, in operations that vectorise.
[[gnu::always_inline]] static inline float expOfNegative(float x) {
  // x = n ln 2 + r, with |r| <= ln 2 / 2. Adding `shifter` rounds n into the low bits of a float,
  // and ln 2 comes in two parts so that the first product is exact.
  constexpr float shifter = 0x1.8p23F + 127;
  constexpr float ln2High = 0x1.62e4p-1F;
  constexpr auto ln2Low = static_cast<float>(std::numbers::ln2 - ln2High);
  float shifted = x * std::numbers::log2e_v<float> + shifter;
  float n = shifted - shifter;
  float r = x - n * ln2High - n * ln2Low;

  float series = 1.0F / 5040;
  for (float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = series * r + coefficient;
  auto powerOfTwo = std::bit_cast<float>(std::bit_cast<uint32_t>(shifted) << 23U);
  // Smaller results are lost beside the row's largest, which is 1, and would soon be denormal.
  constexpr float negligible = -64;
  return x < negligible ? 0 : series * powerOfTwo;
}

ACC_CLONED static void softmax(float *scores, const float *bias, int64_t count) {
  if (bias) {
#pragma omp simd simdlen(16)
    for (int64_t j = 0; j < count; ++j)
      scores[j] += bias[j];
  }
  float largest = -INFINITY;
#pragma omp simd simdlen(16) reduction(max : largest)
  for (int64_t j = 0; j < count; ++j)
    largest = std::fmax(largest, scores[j]);
  if (largest == -INFINITY)
    largest = 0;

  float sum = 0;
#pragma omp simd simdlen(16) reduction(+ : sum)
  for (int64_t j = 0; j < count; ++j) {
    scores[j] = expOfNegative(scores[j] - largest);
    sum += scores[j];
  }
  float scale = sum == 0 ? 0 : 1 / sum;
#pragma omp simd simdlen(16)
  for (int64_t j = 0; j < count; ++j)
    scores[j] *= scale;
}

ACC_CLONED static int64_t unmaskedLength(const float *bias, int64_t count) {
  if (count == 0 || bias[count - 1] != -INFINITY)
    return count;
  int32_t length = 0;
#pragma omp simd simdlen(16) reduction(max : length)
  for (int32_t j = 0; j < static_cast<int32_t>(count); ++j)
    length = std::max(length, bias[j] != -INFINITY ? j + 1 : 0);
  return length;
}

ACC_CLONED static void drop(float *values, int64_t count, uint64_t key, uint32_t firstCounter,
                            float rate) {
  float scale = 1 / (1 - rate);
#pragma omp simd simdlen(16)
  for (int64_t j = 0; j < count; ++j) {
    bool dropped = program::uniform(key, firstCounter + static_cast<uint32_t>(j)) < rate;
    values[j] = dropped ? 0 : values[j] * scale;
  }
}

ACC_CLONED static void softmaxGradient(float *gradient, const float *probabilities, int64_t count) {
  float mean = 0;
#pragma omp simd simdlen(16) reduction(+ : mean)
  for (int64_t j = 0; j < count; ++j)
    mean += probabilities[j] * gradient[j];
#pragma omp simd simdlen(16)
  for (int64_t j = 0; j < count; ++j)
    gradient[j] = probabilities[j] * (gradient[j] - mean);
}

// Compilers disagree on how other files must declare a cloned function, so none of them has to.

void softmaxRow(float *scores, const float *bias, int64_t count) { softmax(scores, bias, count); }

int64_t lengthBeforeMask(const float *bias, int64_t count) { return unmaskedLength(bias, count); }

void dropRow(float *values, int64_t count, uint64_t key, uint32_t firstCounter, float rate) {
  drop(values, count, key, firstCounter, rate);
}

void softmaxGradientRow(float *gradient, const float *probabilities, int64_t count) {
  softmaxGradient(gradient, probabilities, count);
}

} // namespace acc::runtime::cpu
