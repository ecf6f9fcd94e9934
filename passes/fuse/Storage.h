// Which values are kept in memory. The rest are computed again wherever they are needed.
#pragma once

#include "../Rewriting.h"

namespace acc {

/// Whether a generated kernel can compute the op.
bool isFusible(Operation *op);

/// How a value is computed from memory.
struct Expression {
  SetVector<Operation *> ops;
  SetVector<Value> leaves;
};

/// The expression of each fusible value that is stored, in program order.
llvm::MapVector<Value, Expression> chooseStoredValues(func::FuncOp function);

} // namespace acc
