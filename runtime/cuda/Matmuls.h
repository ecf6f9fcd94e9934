// Matrix products through cuBLASLt.
#pragma once

#include "Workspace.h"
#include "acc/Program/Program.h"

#include <cublasLt.h>

#include <compare>
#include <map>

namespace acc::runtime::cuda {

class Matmuls {
public:
  Matmuls(std::byte *arena, Workspace &workspace, cudaStream_t stream);

  /// The first product of each shape chooses an algorithm, and must not be inside a capture.
  void enqueue(const program::Matmul &matmul);

private:
  /// A batch of matrices as it lies in memory: `lines` runs of `length` adjacent elements.
  struct Storage {
    cudaDataType_t type;
    int64_t length, lines, leading;
    int64_t batch, batchStride;
    uint32_t alignment;
    bool transposed;

    auto operator<=>(const Storage &) const = default;
  };

  /// All that a plan depends on, in cuBLASLt's terms: c = op(a) op(b), by columns.
  struct Problem {
    Storage a, b, c;

    auto operator<=>(const Problem &) const = default;
  };

  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout a, b, c;
    cublasLtMatmulAlgo_t algorithm{};
  };

  static Storage describe(const program::Matrices &matrices, program::DType type, int64_t batch,
                          int64_t rows, int64_t columns);
  static Layout createLayout(const Storage &storage);
  Plan createPlan(const Problem &problem) const;

  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  std::map<Problem, Plan> plans;
  std::byte *arena;
  Workspace &workspace;
  cudaStream_t stream;
};

} // namespace acc::runtime::cuda
