// Matrix products through cuBLASLt.
#pragma once

#include "Choices.h"
#include "Workspace.h"
#include "acc/Program/Program.h"

#include <cublasLt.h>

#include <compare>
#include <map>

namespace acc::runtime::cuda {

class Matmuls {
public:
  Matmuls(std::byte *arena, Workspace &workspace, Choices &choices, cudaStream_t stream);

  /// The first product of each shape chooses an algorithm, and may run many times to do so. It
  /// belongs in a warm-up, whose results nothing reads.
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

  /// All that a plan depends on, in cuBLASLt's terms: d = op(a) op(b) + bias + c, by columns.
  struct Problem {
    Storage a, b, c, d;
    /// 0 if there is no bias.
    uint32_t biasAlignment;
    /// Without an addend, c is d and is not read.
    bool hasAddend, inPlace;

    auto operator<=>(const Problem &) const = default;
  };

  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    /// `result` describes both c and d.
    Layout a, b, result;
    cublasLtMatmulAlgo_t algorithm{};
  };

  static Storage describe(const program::Matrices &matrices, program::DType type, int64_t batch,
                          int64_t rows, int64_t columns);
  static Layout createLayout(const Storage &storage);
  static Problem describe(const program::Matmul &matmul);
  static std::string nameOf(const Problem &problem);
  static Plan createPlan(const Problem &problem);
  std::vector<cublasLtMatmulAlgo_t> suggestAlgorithms(const Problem &problem,
                                                      const Plan &plan) const;
  void chooseAlgorithm(const program::Matmul &matmul, const Problem &problem, Plan &plan);
  void pointAtBiasAndScales(const program::Matmul &matmul, const Plan &plan) const;
  cublasStatus_t multiply(const program::Matmul &matmul, const Plan &plan,
                          const cublasLtMatmulAlgo_t &algorithm);

  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  std::map<Problem, Plan> plans;
  std::byte *arena;
  Workspace &workspace;
  Choices &choices;
  cudaStream_t stream;
};

} // namespace acc::runtime::cuda
