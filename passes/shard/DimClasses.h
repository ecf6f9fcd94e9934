// The dimensions that must be split together, and what splitting them would gain and cost.
#pragma once

#include "Sharding.h"

namespace acc {

struct DimClass {
  /// The state that has a dimension in the class, and which.
  llvm::MapVector<StateOp, int64_t> state;
  /// Every value that has one.
  SetVector<Value> values;
  /// Into how many independent parts it divides, such as a count of heads.
  int64_t units = 0;
  /// The FLOPs of the products whose weights have it.
  int64_t work = 0;
  /// The bytes that would be summed or gathered across devices.
  int64_t traffic = 0;
  /// Some layer's result has it from a weight. A class that is only summed over has no partner.
  bool isProduced = false;
  /// It is the rows of a table that is longer than wide, and so worth dividing for its memory.
  bool isVocabulary = false;
  /// The state that has it a second time, as the weight of x + f(x w) does, and where.
  llvm::MapVector<StateOp, int64_t> repeats;
};

/// The classes that hold some weight, in the order of the state.
std::vector<DimClass> findDimClasses(ModuleOp module);

} // namespace acc
