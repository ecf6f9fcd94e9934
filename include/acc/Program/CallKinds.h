// Names for kinds of library call. The runtime says by them which calls a machine cannot be given,
// and the compiler's --decompose takes them.
#pragma once

#include "acc/Program/Instructions.h"

#include <span>

namespace acc::program {

struct AttentionFeatures {
  bool causal = false, bias = false, dropout = false, limits = false;
};

/// As in "attention/64/causal+dropout", with the width of a head.
std::string attentionKind(int64_t width, AttentionFeatures has);

/// As in "grouped/bfloat16/rows", or ".../weights" for their gradient.
std::string groupedKind(DType operands, bool sumsRows);

/// As in "convolution/filter/3x3/grouped", with the tensor that is computed.
std::string convolutionKind(ConvolutionPart computed, std::span<const int64_t> window,
                            int64_t groups);
/// As in "matmul/bfloat16/float32/bias", with the types of the operands and of the result.
std::string matmulKind(DType operands, DType result, bool hasBias, bool hasAddend);

/// Of a library call.
std::string kindOf(const Instruction &call);

/// Whether one of the `chosen` is the kind, or its first parts: "attention" stands for all of it.
bool isAmong(std::string_view kind, std::span<const std::string> chosen);

/// Whether the word can stand for some kind.
bool namesKinds(std::string_view word);

} // namespace acc::program
