// How a target shares a kernel's loops among its workers.
#pragma once

#include "Elements.h"

#include "acc/Codegen/Codegen.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace acc::codegen {

class Grid {
public:
  static std::unique_ptr<Grid> create(const Target &target, ImplicitLocOpBuilder &b,
                                      Indexer &indexer);
  virtual ~Grid() = default;

  /// The launch: see program::Kernel.
  int64_t blocks = 1;
  int64_t threads = 1;

  /// Elements in one vector of a kernel whose narrowest float has this many bytes.
  virtual int64_t lanes(int64_t elementBytes) const = 0;
  /// Into how many parts a scatter divides its table. Each part looks at every index.
  virtual int64_t scatterParts() const = 0;

  /// Creates the function, moves the builder into it, and returns its pointers.
  virtual SmallVector<Value> begin(const program::Kernel &kernel, size_t pointers) = 0;

  /// Sizes the launch for independent items, or for rows of `vectors` each. `work` counts elements.
  /// A team that `carriesColumns` from row to row works on its rows in turn, so it is wide.
  virtual void launchOverItems(int64_t items, int64_t work) = 0;
  virtual void launchOverRows(int64_t rows, int64_t vectors, int64_t work, bool carriesColumns) = 0;

  /// This worker's items, or its team's rows.
  virtual Share share(int64_t count) = 0;
  /// This worker's part of a row.
  virtual Share shareOfRow(int64_t count) = 0;
  /// One of a worker's vectors. Where `isReal` is false the row has ended, and `vector` stands in.
  struct Slot {
    Value vector, isReal;
  };
  /// The same part as `shareOfRow` gives, if it is small enough to keep in registers; else none.
  virtual SmallVector<Slot> slotsInRow(int64_t count) = 0;
  /// The whole team visits, in order, those of [0, count) for which `isChosen` holds.
  virtual void forEachChosen(Elements &elements, int64_t count,
                             function_ref<Value(const Index &)> isChosen,
                             function_ref<void(const Index &)> visit) = 0;
  /// Combines what the workers of a row hold, and gives each the result.
  virtual Value acrossRow(Reduction kind, Value value) = 0;
  /// True in one worker of each row; null if a row has only one.
  virtual Value leadsRow() = 0;

protected:
  Grid(ImplicitLocOpBuilder &b, Indexer &indexer) : b(b), indexer(indexer) {}

  LLVM::LLVMFuncOp createFunction(StringRef name, ArrayRef<Type> arguments);

  ImplicitLocOpBuilder &b;
  Indexer &indexer;
};

} // namespace acc::codegen
