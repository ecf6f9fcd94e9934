// The compiled program: all that the compiler and the runtime share.
//
// The ranks of a pipeline's stage, and so without a pipeline all ranks, run the same instructions
// over one arena. The compiler lays out what a function needs for itself, at the arena's start, and
// the runtime places the state. Tensors are row-major unless they carry strides, which count
// elements.
#pragma once

#include "acc/Program/Instructions.h"

#include <map>

namespace acc::program {

/// Ranks are numbered row-major over the axes: the last axis varies fastest.
struct MeshAxis {
  std::string name;
  int64_t size = 1;
};

/// The stages of a pipeline lie along the first axis, which is then called "pp".
int64_t countStages(const std::vector<MeshAxis> &mesh);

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

/// How the name of a state starts that belongs to the run and not to the model, as the loss scale
/// does.
inline constexpr std::string_view runStatePrefix = "step:";

/// A tensor that lives from step to step.
struct State {
  std::string name;
  DType type = DType::F32;
  /// The whole tensor's shape. The arena holds what the splits leave of it.
  Shape shape;
  std::vector<Split> splits;
  Init init = Init::Zeros;
  /// Whether it belongs in model.safetensors.
  bool saved = false;
  /// The other names of a tied tensor. It is saved under each, and `--weights` may use any.
  std::vector<std::string> aliases;
  /// If not empty, `splits` divide the tensor as seen in this shape. A packed projection has a
  /// dimension there for its parts.
  Shape view;
  /// If set, only the ranks at this position of mesh axis 0, the pipeline's, hold any of it.
  std::optional<int64_t> stage;
  bool isOffloaded = false;
  /// Set by the runtime.
  Address address;

  const Shape &dividedShape() const { return view.empty() ? shape : view; }
  /// Whether each rank holds the same bytes of both, in the same space.
  bool liesLike(const State &other) const;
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
  /// As in BatchLayout, but for this input alone: each of a script's has its own count of rows.
  /// With no local rows, it is not divided, and `rowShape` is its whole shape.
  int64_t localRows = 0;
  std::vector<Split> splits;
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
/// Supplied, as F32 or F64: lr, weight_decay, momentum, beta1, beta2, eps, and max_grad_norm
/// (infinity for no clipping). As I64: step (from 1), seed, valid_rows, and position.AXIS for each
/// mesh axis. A function lists only those it uses.
///
/// With loss scaling also, as F32: loss_scale (the first), loss_scale_window, and lr_after_skip.
/// As I64: known_skips. `lr` is the rate if that many steps were skipped, and `lr_after_skip` if
/// one more was. Such a function has the further results loss_scale and skipped.
///
/// Read, as F32 and equal on all ranks: loss and grad_norm. A result whose name starts with
/// `faultPrefix` stops the run unless it is zero; the rest of the name is the message.
struct Scalar {
  std::string name;
  DType type = DType::F32;
  Offset offset = 0;
  /// A script's result may be any small tensor.
  int64_t count = 1;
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

/// A function's first results, which are complete before it ends.
struct EarlyResults {
  int64_t count = 0;
  /// What they take at the start of `fetch`.
  int64_t bytes = 0;
  /// They are in place after this many of the function's instructions.
  int64_t instructions = 0;
};

/// The functions' own memory overlaps, so it holds anything when a function takes over, until the
/// runtime has written its `constants`. Between consecutive calls of one function, it stays as it
/// was left.
struct Function {
  /// How much it reaches of the arena, and of host memory. State counts only once it is bound.
  int64_t arenaBytes = 0, hostBytes = 0;
  /// The name of each buffer of Space::State.
  std::vector<std::string> state;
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

  /// If the function skips the steps whose gradients overflow: the I64 state that counts them.
  std::optional<Address> skippedSteps;
  std::optional<EarlyResults> early;
};

/// A small kernel, generated for the GPU and for the CPU. Before a GPU first runs kernels of its
/// kind, the two are compared on random inputs.
struct KernelSample {
  struct Tensor {
    DType type = DType::F32;
    int64_t count = 0;
  };

  Kernel onGpu, onCpu;
  std::vector<Tensor> inputs, results;
};

struct Program {
  /// "cpu", "cuda", "pjrt" or "tpu".
  std::string target;
  /// "x86-64-v3", "x86-64-v4", "sm_90" and the like, or "stablehlo".
  std::string arch;
  /// The library that `--pjrt-plugin` has named, or "".
  std::string plugin;
  std::string strategy;
  /// "sgd", "adam" or "adamw".
  std::string optimizer;
  /// The kind of `--loss` if the compiler added the input `labels`, or "".
  std::string loss;
  std::vector<MeshAxis> mesh;
  /// Where the files of Space::Host go; empty if that is memory.
  std::string offloadFolder;
  /// The size that each symbolic dimension was compiled for.
  std::map<std::string, int64_t> dims;

  std::vector<State> state;

  /// One optimizer step. An `--inference` program has `predict` alone.
  std::optional<Function> train;
  /// Called on the batches of a set in order, with `step` counting them from 1. It keeps running
  /// totals, so the `loss` of its last call is that of the whole set.
  std::optional<Function> evaluate;
  std::optional<Function> predict;
  /// Called each time before `train` takes over. It fills the copies of the weights that `train`
  /// then keeps up to date, in its own memory.
  std::optional<Function> prepare;

  /// In a pipeline, this is the program of the first stage, and these are the others'. All list the
  /// same state, and the same inputs and results. Only the first has outputs.
  std::vector<Program> laterStages;

  /// On CUDA, for every kind of kernel. Later stages have none.
  std::vector<KernelSample> samples;

  /// The output that is the loss only because it is the one that is a single number, or "".
  std::string guessedLoss;
  /// Whether the count of micro-batches changes the result, as it does for BatchNorm.
  bool hasMicroStatistics = false;

  int64_t devices() const;
  int64_t stageOf(int64_t rank) const;
  /// The program of the rank's stage.
  const Program &ofRank(int64_t rank) const;
};

std::string serialize(const Program &program);
/// Throws InputError if the bytes are damaged, or from another build.
Program deserialize(std::string_view bytes);

} // namespace acc::program
