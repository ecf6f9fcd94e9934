#include "Matmuls.h"

#include "Timing.h"
#include "Versions.h"
#include "acc/Program/Workspaces.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace acc::runtime::cuda {
namespace {

using program::DType;

constexpr uint64_t workspaceBytes = program::leastWorkspaceBytes;
constexpr int64_t arenaAlignment = 256;
constexpr int mostCandidates = 8;

void check(cublasStatus_t status, std::string_view activity) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw LibraryFailure(
        text("cuBLASLt failed while ", activity, ": ", cublasLtGetStatusString(status)));
}

cudaDataType_t toCuda(DType type) {
  switch (type) {
  case DType::F16:
    return CUDA_R_16F;
  case DType::BF16:
    return CUDA_R_16BF;
  case DType::F32:
    return CUDA_R_32F;
  case DType::F8E4M3:
    return CUDA_R_8F_E4M3;
  case DType::F8E5M2:
    return CUDA_R_8F_E5M2;
  default:
    throw Declined(text("cuBLASLt cannot multiply matrices of ", program::name(type)));
  }
}

// cuBLASLt reads an attribute as bytes, so each call below spells out the documented type.

template <typename Value>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key, Value value) {
  check(cublasLtMatrixLayoutSetAttribute(layout, key, &value, sizeof value), "describing a matrix");
}

template <typename Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key, Value value) {
  check(cublasLtMatmulDescSetAttribute(operation, key, static_cast<const void *>(&value),
                                       sizeof value),
        "describing a product");
}

template <typename Value>
void set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t key, Value value) {
  check(cublasLtMatmulPreferenceSetAttribute(wishes, key, &value, sizeof value),
        "describing a search");
}

template <typename Value>
Value get(const cublasLtMatmulAlgo_t &algorithm, cublasLtMatmulAlgoConfigAttributes_t key) {
  Value value{};
  size_t written = 0;
  check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, key, &value, sizeof value, &written),
        "describing an algorithm");
  return value;
}

std::string nameOfAlgorithm(const cublasLtMatmulAlgo_t &algorithm) {
  std::string name = text(get<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID), '/',
                          get<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
  for (auto key : {CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_STAGES_ID,
                   CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING,
                   CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION})
    name += text('/', get<uint32_t>(algorithm, key));
  for (auto key : {CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID})
    name += text('/', get<uint16_t>(algorithm, key));
  return name;
}

/// Products of parts of the batch, which cuBLASLt can take. They start as well aligned as the
/// whole.
std::vector<program::Matmul> splitBatch(const program::Matmul &whole) {
  constexpr int64_t most = program::largestBatch / arenaAlignment * arenaAlignment;
  std::vector<program::Matmul> pieces;
  for (int64_t first = 0; first < whole.batch; first += most) {
    program::Matmul &piece = pieces.emplace_back(whole);
    piece.batch = std::min(most, whole.batch - first);
    for (program::Matrices *operand : {&piece.lhs, &piece.rhs})
      operand->address += first * operand->batchStride * program::byteSize(whole.operandType);
    int64_t resultBytes = first * whole.m * whole.n * program::byteSize(whole.resultType);
    piece.result += resultBytes;
    if (piece.addend)
      *piece.addend += resultBytes;
  }
  return pieces;
}

// Products of one shape share a plan. cuBLASLt copies the pointers during the call.
void pointAtBiasAndScales(cublasLtMatmulDesc_t operation, const program::Matmul &matmul,
                          const std::function<const void *(program::Address)> &locate) {
  if (matmul.bias)
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, locate(*matmul.bias));
  if (matmul.fp8) {
    set(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, locate(matmul.fp8->rhsScale));
    set(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, locate(matmul.fp8->lhsScale));
  }
}

} // namespace

Matmuls::Matmuls(cudaStream_t stream) : stream(stream) {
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
  int64_t alignment = std::gcd(std::gcd(arenaAlignment, matrices.address.offset),
                               batchStride * program::byteSize(type));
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

Matmuls::Problem Matmuls::describe(const program::Matmul &matmul) {
  auto dense = [&](program::Address address) {
    return describe({.address = address, .leading = matmul.n, .batchStride = matmul.m * matmul.n},
                    matmul.resultType, matmul.batch, matmul.m, matmul.n);
  };
  // cuBLASLt reads by columns, so it sees our matrices transposed: ask for result' = rhs' lhs'.
  DType rhsType = matmul.fp8 ? matmul.fp8->rhsType : matmul.operandType;
  return {.a = describe(matmul.rhs, rhsType, matmul.batch, matmul.k, matmul.n),
          .b = describe(matmul.lhs, matmul.operandType, matmul.batch, matmul.m, matmul.k),
          .c = dense(matmul.addend.value_or(matmul.result)),
          .d = dense(matmul.result),
          .biasAlignment = static_cast<uint32_t>(
              matmul.bias ? std::gcd(arenaAlignment, matmul.bias->offset) : 0),
          .hasAddend = matmul.addend.has_value(),
          .inPlace = matmul.addend == matmul.result};
}

std::string Matmuls::nameOf(const Problem &problem) {
  std::string name = text("workspace=", workspaceBytes, " bias=", problem.biasAlignment,
                          " addend=", problem.hasAddend, " in-place=", problem.inPlace);
  for (const Storage &of : {problem.a, problem.b, problem.c, problem.d})
    name += text(of.transposed ? " T" : " N",
                 formatShape(program::Shape{of.type, of.length, of.lines, of.leading, of.batch,
                                            of.batchStride, of.alignment}));
  return name;
}

Matmuls::Plan Matmuls::createPlan(const Problem &problem) {
  Plan plan{.a = createLayout(problem.a),
            .b = createLayout(problem.b),
            .result = createLayout(problem.d)};

  // Unlike CUBLAS_COMPUTE_32F_FAST_TF32, this keeps every bit of fp32 operands.
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describing a product");
  plan.operation.reset(operation);
  auto orientation = [](const Storage &of) { return of.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, orientation(problem.a));
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, orientation(problem.b));
  // The bias has d's type and an element for each of d's rows, and serves the whole batch.
  if (problem.biasAlignment != 0)
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  return plan;
}

std::vector<cublasLtMatmulAlgo_t> Matmuls::suggestAlgorithms(const Problem &problem,
                                                             const Plan &plan) const {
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
  // The bias has no such setting, and is read as d is written.
  set<uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
                std::gcd(problem.d.alignment, problem.biasAlignment));

  std::array<cublasLtMatmulHeuristicResult_t, mostCandidates> results{};
  int found = 0;
  cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle.get(), plan.operation.get(), plan.a.get(), plan.b.get(), plan.result.get(),
      plan.result.get(), wishes, mostCandidates, results.data(), &found);
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (const cublasLtMatmulHeuristicResult_t &result : std::span(results).first(found))
    if (result.state == CUBLAS_STATUS_SUCCESS)
      algorithms.push_back(result.algo);
  if (status != CUBLAS_STATUS_SUCCESS || algorithms.empty())
    throw Declined(
        text("cuBLASLt ", cublasVersion(), " declines a product with a result of ",
             formatShape(program::Shape{problem.d.batch, problem.d.lines, problem.d.length}), " (",
             cublasLtGetStatusString(status == CUBLAS_STATUS_SUCCESS ? CUBLAS_STATUS_NOT_SUPPORTED
                                                                     : status),
             ')'));
  return algorithms;
}

Matmuls::Plan &Matmuls::planFor(const program::Matmul &matmul) {
  Problem problem = describe(matmul);
  if (auto known = plans.find(problem); known != plans.end())
    return known->second;
  Plan plan = createPlan(problem);
  // The search reads nothing through them, but looks at how they are aligned.
  pointAtBiasAndScales(plan.operation.get(), matmul, [&](program::Address address) {
    return placeholder.get() + address.offset % arenaAlignment;
  });
  plan.algorithms = suggestAlgorithms(problem, plan);
  return plans.emplace(problem, std::move(plan)).first->second;
}

cublasStatus_t Matmuls::multiply(const program::Matmul &matmul, const CallMemory &memory,
                                 const Plan &plan, size_t algorithm) {
  constexpr float alpha = 1;
  const float beta = matmul.addend ? 1 : 0;
  std::byte *arena = memory.arena;
  pointAtBiasAndScales(plan.operation.get(), matmul,
                       [&](program::Address address) { return arena + address; });
  return cublasLtMatmul(handle.get(), plan.operation.get(), &alpha, arena + matmul.rhs.address,
                        plan.a.get(), arena + matmul.lhs.address, plan.b.get(), &beta,
                        arena + matmul.addend.value_or(matmul.result), plan.result.get(),
                        arena + matmul.result, plan.result.get(), &plan.algorithms[algorithm],
                        memory.workspace, memory.workspaceBytes, stream);
}

void Matmuls::plan(const program::Matmul &matmul, int64_t) {
  for (const program::Matmul &piece : splitBatch(matmul))
    planFor(piece);
}

void Matmuls::tune(const program::Matmul &matmul, const CallMemory &memory, Choices &choices) {
  std::string library = text("cuBLASLt ", cublasLtGetVersion());
  for (const program::Matmul &piece : splitBatch(matmul)) {
    Plan &plan = planFor(piece);
    if (plan.chosen)
      continue;
    std::vector<std::string> names(plan.algorithms.size());
    std::ranges::transform(plan.algorithms, names.begin(), nameOfAlgorithm);
    plan.chosen = choices.choose(library, nameOf(describe(piece)), names, [&](size_t candidate) {
      return secondsToRun(stream, [&] {
        return multiply(piece, memory, plan, candidate) == CUBLAS_STATUS_SUCCESS;
      });
    });
  }
}

void Matmuls::enqueue(const program::Matmul &matmul, const CallMemory &memory) {
  for (const program::Matmul &piece : splitBatch(matmul)) {
    const Plan &plan = planFor(piece);
    check(multiply(piece, memory, plan, plan.chosen.value_or(0)), "multiplying");
  }
}

} // namespace acc::runtime::cuda
