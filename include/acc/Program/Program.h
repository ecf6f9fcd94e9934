// The compiled program: all that the compiler and the runtime share.
//
// Every rank runs the same instructions over one arena that the compiler laid out. An `Offset` is
// a byte position in that arena. Tensors are row-major unless they carry strides, which count
// elements.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace acc::program {

using Offset = int64_t;
using Shape = std::vector<int64_t>;

/// A Bool takes one byte, 0 or 1.
enum class DType : uint8_t { Bool, I32, I64, F16, BF16, F32 };

int64_t byteSize(DType type);
/// As NumPy and PyTorch spell it: "float32".
std::string_view name(DType type);
int64_t elementCount(const Shape &shape);
/// The strides of a row-major tensor.
Shape denseStrides(const Shape &shape);

/// Ranks are numbered row-major over the axes: the last axis varies fastest.
struct MeshAxis {
  std::string name;
  int64_t size = 1;
};

/// The device at position p of mesh axis `axis` holds indices [p * tile, (p + 1) * tile) of
/// dimension `dim`. What lies past the end is padding. Several splits apply in order, each to what
/// the one before left.
struct Split {
  int64_t axis = 0;
  int64_t dim = 0;
  int64_t tile = 0;

  bool operator==(const Split &) const = default;
};

/// Where a state tensor's first value comes from. Padding starts as zero.
enum class Init : uint8_t {
  Zeros,
  /// The bundle's weight of the same name, or the `--weights` file.
  Weights,
};

/// A tensor that lives from step to step.
struct State {
  std::string name;
  DType type = DType::F32;
  /// The whole tensor's shape. The arena holds what the splits leave of it.
  Shape shape;
  std::vector<Split> splits;
  Offset offset = 0;
  Init init = Init::Zeros;
  /// Whether it belongs in model.safetensors.
  bool saved = false;
  /// The other names of a tied tensor. It is saved under each, and `--weights` may use any.
  std::vector<std::string> aliases;

  /// The name, and then the aliases.
  std::vector<std::string> names() const;
};

/// An input's values must lie in [least, limit), or equal `ignored`.
struct IndexRange {
  int64_t least = 0;
  int64_t limit = 0;
  std::optional<int64_t> ignored;
  /// What they index, for the message: "table net.wte.weight", "the classes of loss".
  std::string subject;
};

/// One array of the data. The arena holds [microBatches, localRows, rowShape...].
struct Input {
  std::string name;
  DType type = DType::F32;
  /// The shape of one sample.
  Shape rowShape;
  /// For each dimension of `rowShape`, the name that `--dim` sets it by, or "" if it is fixed.
  std::vector<std::string> dimNames;
  /// The input whose array stands in when the data has none of this name, or "".
  std::string fallback;
  std::vector<IndexRange> ranges;
  Offset offset = 0;
};

/// Micro-batch k is rows [k * microRows, (k + 1) * microRows) of the step's batch. `splits` divide
/// those rows (their `dim` is 0), leaving `localRows`. A slot with no row of its own, in a short
/// batch or an uneven split, must repeat any real row: the program masks it out.
struct BatchLayout {
  int64_t rows = 1;
  int64_t microBatches = 1;
  int64_t microRows = 1;
  int64_t localRows = 1;
  std::vector<Split> splits;
  /// Empty, or why a batch of fewer than `rows` rows cannot be run, naming the op.
  std::string whyNoShortBatch;
  /// Empty, or why the inputs have no batch dimension. Then each `rowShape` is the array's whole
  /// shape, `rows` is 1, and the function runs exactly once.
  std::string whyNoBatch;
};

/// A value that the runtime supplies (`scalars`) or reads (`results`) at every step.
///
/// Supplied, as F32: lr, weight_decay, momentum, beta1, beta2, eps, and max_grad_norm (infinity
/// for no clipping). As I64: step (from 1), seed, valid_rows, and position.AXIS for each mesh axis.
/// A function lists only those it uses.
///
/// Read, as F32 and equal on all ranks: loss and grad_norm. A result whose name starts with
/// `faultPrefix` stops the run unless it is zero; the rest of the name is the message.
struct Scalar {
  std::string name;
  DType type = DType::F32;
  Offset offset = 0;
};

inline constexpr std::string_view faultPrefix = "fault: ";
inline constexpr std::string_view positionPrefix = "position.";

/// One array of a prediction. It lies in the `fetch` region.
struct Output {
  std::string name;
  DType type = DType::F32;
  /// For a full batch.
  Shape shape;
  /// If set, dimension 0 is a multiple of the batch's rows, and a rank holds the part that belongs
  /// to its rows: [microBatches, localRows, a row's part]. Otherwise every rank holds the whole.
  bool perRow = false;
  Offset offset = 0;
};

struct Constant {
  Offset offset = 0;
  std::vector<uint8_t> bytes;
};

/// On the CPU, `code` is position-independent machine code with its constants, needing no
/// relocation or library and 64-byte alignment. At `entry` is a `CpuKernel`; calling it for each
/// task in [0, tasks), in any order and on any threads, does the work. Any count of tasks up to
/// `blocks` gives the same bits; more would not pay.
///
/// On CUDA, `code` is PTX with one kernel, called `name`, that takes a pointer per argument and
/// runs on `blocks` blocks of `threads` threads.
struct Kernel {
  std::string name;
  std::vector<uint8_t> code;
  int64_t entry = 0;
  int64_t blocks = 1;
  int64_t threads = 1;
};

using CpuKernel = void (*)(void *const *arguments, int64_t task, int64_t tasks);

struct Launch {
  int64_t kernel = 0;
  std::vector<Offset> arguments;
};

struct Copy {
  Offset from = 0;
  Offset to = 0;
  int64_t bytes = 0;
};

/// A batch of matrices, stored by rows, or by columns if `transposed`. `leading` is the stride
/// between those rows or columns.
struct Matrices {
  Offset offset = 0;
  bool transposed = false;
  int64_t leading = 0;
  int64_t batchStride = 0;
};

/// result[batch, m, n] = lhs[batch, m, k] rhs[batch, k, n], summed in fp32. The result is dense.
/// CPU programs use F32 only.
struct Matmul {
  int64_t batch = 1, m = 1, n = 1, k = 1;
  DType operandType = DType::F32;
  DType resultType = DType::F32;
  Matrices lhs, rhs;
  Offset result = 0;
};

enum class ConvolutionPart : uint8_t { Input, Filter, Output };

/// Computes one of a convolution's three tensors from the other two: the output, or the gradient
/// of the input or of the filter. Sums are in fp32. CPU programs use F32 only, CUDA programs F32
/// (without TF32) or BF16, and `resultType` equals `operandType`.
struct Convolution {
  ConvolutionPart computed = ConvolutionPart::Output;
  DType operandType = DType::F32;
  DType resultType = DType::F32;
  int64_t groups = 1;
  /// Dense [batch, channels, space...], [features, channels / groups, window...] and
  /// [batch, features, space...], with 1 to 3 dimensions of space.
  Shape inputShape, filterShape, outputShape;
  /// For each dimension of space. The padding is on both sides.
  Shape strides, dilations, padding;
  Offset input = 0, filter = 0, output = 0;

  const Shape &resultShape() const;
  Offset resultOffset() const;
  /// Whether a tensor is empty, which leaves the result all zeros.
  bool hasNoTerms() const;
};

/// A tensor of rank 4. The last stride is 1; a zero stride repeats the dimension.
struct Strided {
  Offset offset = 0;
  Shape strides;
};

/// softmax(scale * q k' + bias) v, and with `gradient`, its backward pass. CPU programs use F32
/// only, CUDA programs BF16 or F16 only.
struct Attention {
  /// Query head h reads key head h / (heads / keyHeads).
  int64_t batch = 1, heads = 1, keyHeads = 1, queries = 1, keys = 1, width = 1;
  DType type = DType::F32;
  float scale = 1;
  /// Query i sees keys up to i. Set only when queries == keys.
  bool causal = false;
  /// [batch, queries, heads, width], and [batch, keys, keyHeads, width] for k and v.
  Strided q, k, v, output;
  /// [batch, heads, queries, keys]. A query whose keys are all at -infinity gives zeros.
  std::optional<Strided> bias;
  /// Dense F32 [batch, heads, queries]: written forward and read backward, by the back end alone.
  Offset statistics = 0;
  /// If positive, `dropoutKeys` is dense I64 [batch, heads], and probability (i, j) is dropped when
  /// `uniform(key, i * keys + j) < dropout` (Random.h). cuDNN seeds its own generator with the
  /// first key instead.
  float dropout = 0;
  Offset dropoutKeys = 0;

  struct Gradient {
    Strided output;
    /// Dense, in the shapes of q, k and v.
    Offset q = 0, k = 0, v = 0;
  };
  /// If set, `Attention::output` and `statistics` are read, not written.
  std::optional<Gradient> gradient;
};

enum class CollectiveKind : uint8_t { AllReduce, AllGather, ReduceScatter };
enum class Reduction : uint8_t { Sum, Max, Min, Product };

/// Starts on the communication stream once all earlier instructions of the compute stream are done.
/// Collectives run in the order they start. `count` is the elements of the smaller of `from` and
/// `to`. Only an all-reduce may have `from == to`; otherwise `from` is left unchanged. Reductions
/// are of F32, I32 or I64.
struct Collective {
  CollectiveKind kind = CollectiveKind::AllReduce;
  Reduction reduction = Reduction::Sum;
  int64_t axis = 0;
  DType type = DType::F32;
  int64_t count = 0;
  Offset from = 0;
  Offset to = 0;
  /// Numbers the function's collectives from 0.
  int64_t id = 0;
};

/// Holds the compute stream until a collective is done. Each is awaited in the list that starts it.
struct Await {
  int64_t id = 0;
};

struct Instruction;

struct Repeat {
  int64_t count = 0;
  std::vector<Instruction> body;
};

struct Instruction {
  std::variant<Launch, Copy, Matmul, Convolution, Attention, Collective, Await, Repeat> action;
  /// The source node, for errors and profiles.
  std::string source;
};

struct Region {
  Offset offset = 0;
  int64_t bytes = 0;
};

/// All functions agree on where the state lies. The rest of their memory overlaps, so it holds
/// anything when a function takes over, until the runtime has written its `constants`. Between
/// consecutive calls of one function, its memory stays as it was left.
struct Function {
  /// State included. The arena is aligned to 256 bytes.
  int64_t arenaBytes = 0;
  /// `inputs` and `scalars` lie in `feed`, and `results` and `outputs` in `fetch`: one copy each
  /// way a call.
  Region feed, fetch;

  std::vector<Constant> constants;
  BatchLayout batch;
  std::vector<Input> inputs;
  std::vector<Scalar> scalars;
  std::vector<Scalar> results;
  std::vector<Output> outputs;

  std::vector<Kernel> kernels;
  std::vector<Instruction> instructions;
};

struct Program {
  /// "cpu" or "cuda".
  std::string target;
  /// "x86-64-v3", "x86-64-v4", or "sm_90" and the like.
  std::string arch;
  std::string strategy;
  /// "sgd", "adam" or "adamw".
  std::string optimizer;
  /// The kind of `--loss` if the compiler added the input `labels`, or "".
  std::string loss;
  std::vector<MeshAxis> mesh;
  /// The size that each symbolic dimension was compiled for.
  std::map<std::string, int64_t> dims;

  std::vector<State> state;

  /// One optimizer step. An `--inference` program has `predict` alone.
  std::optional<Function> train;
  /// Called on the batches of a set in order, with `step` counting them from 1. It keeps running
  /// totals, so the `loss` of its last call is that of the whole set.
  std::optional<Function> evaluate;
  std::optional<Function> predict;

  int64_t devices() const;
};

std::string serialize(const Program &program);
/// Throws InputError if the bytes are damaged or of another format version.
Program deserialize(std::string_view bytes);

} // namespace acc::program
