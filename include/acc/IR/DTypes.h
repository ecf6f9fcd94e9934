// The IR's element types, as a program names them.
#pragma once

#include "acc/IR/Step.h"
#include "acc/Program/Instructions.h"

namespace acc {

inline program::DType dtypeOf(Type element) {
  using program::DType;
  if (element.isInteger())
    return element.isInteger(1) ? DType::Bool : element.isInteger(32) ? DType::I32 : DType::I64;
  if (byteSize(element) == 1)
    return isa<Float8E5M2Type>(element) ? DType::F8E5M2 : DType::F8E4M3;
  if (element.isF64())
    return DType::F64;
  return element.isF32() ? DType::F32 : element.isBF16() ? DType::BF16 : DType::F16;
}

inline program::DType dtypeOf(Value value) { return dtypeOf(elementTypeOf(value)); }

} // namespace acc
