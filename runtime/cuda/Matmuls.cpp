#include "Matmuls.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <numeric>

namespace acc::runtime::cuda {
namespace {

using program::DType;

/// What NVIDIA recommends for Hopper and later.
constexpr uint64_t workspaceBytes = 32 << 20;
constexpr int64_t arenaAlignment = 256;

void check(cublasStatus_t status, std::string_view activity) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw RunError(text("cuBLASLt failed while ", activity, ": ", cublasLtGetStatusString(status)));
}

cudaDataType_t toCuda(DType type) {
  switch (type) {
  case DType::F16:
    return CUDA_R_16F;
  case DType::BF16:
    return CUDA_R_16BF;
  case DType::F32:
    return CUDA_R_32F;
  default:
    throw RunError(text("cuBLASLt cannot multiply matrices of ", program::name(type)));
  }
}

// cuBLASLt reads an attribute as bytes, so each call below spells out the documented type.

template <typename Value>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key, Value value) {
  check(cublasLtMatrixLayoutSetAttribute(layout, key, &value, sizeof value), "describing a matrix");
}

template <typename Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key, Value value) {
  check(cublasLtMatmulDescSetAttribute(operation, key, &value, sizeof value),
        "describing a product");
}

template <typename Value>
void set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t key, Value value) {
  check(cublasLtMatmulPreferenceSetAttribute(wishes, key, &value, sizeof value),
        "describing a search");
}

} // namespace

Matmuls::Matmuls(std::byte *arena, Workspace &workspace, cudaStream_t stream)
    : arena(arena), workspace(workspace), stream(stream) {
  cublasLtHandle_t created = nullptr;
  check(cublasLtCreate(&created), "starting");
  handle.reset(created);
}

Matmuls::Storage Matmuls::describe(const program::Matrices &matrices, DType type, int64_t batch,
                                   int64_t rows, int64_t columns) {
  int64_t length = matrices.transposed ? rows : columns;
  int64_t lines = matrices.transposed ? columns : rows;
  int64_t batchStride = batch == 1 ? 0 : matrices.batchStride;
  // Where any matrix of the batch may start.
  int64_t alignment =
      std::gcd(std::gcd(arenaAlignment, matrices.offset), batchStride * program::byteSize(type));
  return {.type = toCuda(type),
          .length = length,
          .lines = lines,
          // A single line's stride means nothing, but is refused if it is shorter than the line.
          .leading = lines == 1 ? length : matrices.leading,
          .batch = batch,
          .batchStride = batchStride,
          .alignment = static_cast<uint32_t>(alignment),
          .transposed = matrices.transposed};
}

Matmuls::Layout Matmuls::createLayout(const Storage &storage) {
  cublasLtMatrixLayout_t created = nullptr;
  check(cublasLtMatrixLayoutCreate(&created, storage.type, storage.length, storage.lines,
                                   storage.leading),
        "describing a matrix");
  Layout layout(created);
  if (storage.batch > 1) {
    set<int32_t>(created, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, storage.batch);
    set<int64_t>(created, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, storage.batchStride);
  }
  return layout;
}

Matmuls::Plan Matmuls::createPlan(const Problem &problem) const {
  Plan plan{
      .a = createLayout(problem.a), .b = createLayout(problem.b), .c = createLayout(problem.c)};

  // Unlike CUBLAS_COMPUTE_32F_FAST_TF32, this keeps every bit of fp32 operands.
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describing a product");
  plan.operation.reset(operation);
  auto orientation = [](const Storage &of) { return of.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, orientation(problem.a));
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, orientation(problem.b));

  cublasLtMatmulPreference_t wishes = nullptr;
  check(cublasLtMatmulPreferenceCreate(&wishes), "describing a search");
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(wishes);
  set<uint64_t>(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspaceBytes);
  // If k is split, the parts are kept in fp32 and added in a fixed order.
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment);
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment);
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment);
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.c.alignment);

  // The first suggestion, untimed: so every rank and every run computes the same bits.
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle.get(), operation, plan.a.get(), plan.b.get(),
                                     plan.c.get(), plan.c.get(), wishes, 1, &best, &found);
  check(status == CUBLAS_STATUS_SUCCESS && found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : status,
        text("choosing an algorithm for a result of ",
             formatShape(program::Shape{problem.c.batch, problem.c.lines, problem.c.length})));
  plan.algorithm = best.algo;
  return plan;
}

void Matmuls::enqueue(const program::Matmul &matmul) {
  program::Matrices result{
      .offset = matmul.result, .leading = matmul.n, .batchStride = matmul.m * matmul.n};
  // cuBLASLt reads by columns, so it sees our matrices transposed: ask for result' = rhs' lhs'.
  Problem problem{.a = describe(matmul.rhs, matmul.operandType, matmul.batch, matmul.k, matmul.n),
                  .b = describe(matmul.lhs, matmul.operandType, matmul.batch, matmul.m, matmul.k),
                  .c = describe(result, matmul.resultType, matmul.batch, matmul.m, matmul.n)};
  auto known = plans.find(problem);
  if (known == plans.end())
    known = plans.emplace(problem, createPlan(problem)).first;
  const Plan &plan = known->second;

  constexpr float one = 1;
  constexpr float zero = 0;
  std::byte *c = arena + matmul.result;
  check(cublasLtMatmul(handle.get(), plan.operation.get(), &one, arena + matmul.rhs.offset,
                       plan.a.get(), arena + matmul.lhs.offset, plan.b.get(), &zero, c,
                       plan.c.get(), c, plan.c.get(), &plan.algorithm,
                       workspace.reserve(workspaceBytes), workspaceBytes, stream),
        "multiplying");
}

} // namespace acc::runtime::cuda
