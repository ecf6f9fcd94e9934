// The IR has no narrow integers, and computes 16-bit floats in f32. So the importer follows the
// types that the file gives its values, and wraps and rounds where those would.
#pragma once

#include "Tensors.h"

#include "acc/IR/Builder.h"

namespace acc::importer {

/// One of ONNX's numbers for a type.
using FileType = int32_t;

/// The file's type that is computed as it is in `element`.
FileType plainType(Type element);

/// A cast. It rounds floats, and wraps integers.
Expr castBetween(Builder &b, Value x, FileType from, FileType to);

/// What is left in an integer type of the exact result of arithmetic. Floats stay as they are.
Expr wrapAround(Builder &b, Value x, FileType type);

/// PyTorch's promotion of two types that are computed in `element`.
FileType promoted(FileType one, FileType other, Type element);

} // namespace acc::importer
