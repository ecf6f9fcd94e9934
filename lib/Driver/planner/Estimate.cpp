#include "planner/Estimate.h"

#include "acc/IR/Module.h"
#include "acc/Program/Workspaces.h"
#include "acc/Target/Target.h"

namespace acc {

namespace {

constexpr double layersInBlock = 6;
/// Elementwise work reads and writes about this many bytes, forward, for each activation's byte.
constexpr double elementwiseTraffic = 2;

double real(int64_t count) { return static_cast<double>(count); }

/// What one device has of the workload under some options.
class Share {
public:
  Share(const Workload &work, const ProgramOptions &options, const Hardware &hardware)
      : work(work), options(options), hardware(hardware), mesh(*options.mesh), tp(real(mesh.tp)),
        pp(real(mesh.pp)), turns(real(options.gradAccum)),
        width(options.mixedPrecision == "no" ? 4 : 2),
        rows(real(ceilDiv(ceilDiv(*options.batchSize, options.gradAccum), mesh.dataRanks())) /
             real(*options.batchSize * mesh.cp)),
        trained(options.inference ? 0 : work.trained / (tp * pp)),
        weights((work.trained + work.frozen) / (tp * pp)), recomputes(options.recompute != "none") {
  }

  double seconds() const {
    double compute = computeSeconds();
    double turn = overlapped(compute, shardSeconds()) + layerSeconds() + rounds() * sendSeconds();
    double total = turn * (turns + (pp - 1) / (delaysWeights() && turns >= pp ? 2.5 : rounds()));
    double replicas = 2 * ring("dp", 4 * trained / real(mesh.shards()));
    // Only the last backward pass hides the replicas' sums, and in a pipeline none does.
    double hidden = mesh.pp > 1 ? 0 : compute / 2;
    return total + overlapped(hidden, replicas) - hidden +
           (8 + 2 * momentBytes()) * trained / updateShards() / hardware.memoryBandwidth +
           hostSeconds();
  }

  double stateBytes() const {
    double shards = real(mesh.shards());
    double gradientShards = options.strategy == "zero2" ? updateShards() : shards;
    double narrowCopies = width == 2 && mesh.shards() == 1 ? 2 * weights : 0;
    return (options.offload == "params" ? 0 : 4 * weights / shards + narrowCopies) +
           (options.offload == "none" ? momentBytes() * trained / updateShards() : 0) +
           4 * trained / gradientShards;
  }

  double activationBytes() const {
    double stream = 4 * work.narrowActivations / (options.sequenceParallel ? tp : 1);
    // Under ep, each device has room for the rows of all.
    double all =
        width * (work.activations + real(mesh.ep - 1) * work.expertActivations) / tp + stream / 2;
    double blocks = std::max(real(work.layers) / layersInBlock, 1.0);
    double kept = options.inference ? 0 : recomputes ? stream / 4 : all;
    double working = (kept == all ? 0 : all / blocks) + width * work.largestActivation / tp;
    return rows * (kept / pp * std::min(pp * (delaysWeights() || rounds() > 1 ? 1.5 : 1), turns) +
                   working);
  }

private:
  bool delaysWeights() const { return options.pipelineSchedule == "zero-bubble"; }
  /// How often a micro-batch passes through the devices.
  double rounds() const { return options.pipelineSchedule == "interleaved" && turns >= pp ? 2 : 1; }
  double momentBytes() const { return options.optimizer == "sgd" ? 4 : 8; }
  double updateShards() const {
    return real(mesh.shards() * (options.strategy.starts_with("zero") ? mesh.dp : 1));
  }
  /// In forward passes.
  double passes() const {
    return options.inference ? 1 : 2 + trained / std::max(weights, 1.0) + (recomputes ? 1 : 0);
  }
  double ring(StringRef axis, double bytes, double calls = 1) const {
    return calls * hardware.along(mesh.layout(), axis).ringSeconds(bytes / std::max(calls, 1.0));
  }
  double overlapped(double compute, double communication) const {
    constexpr double alwaysExposed = 0.1;
    return hardware.overlaps ? std::max(compute + alwaysExposed * communication, communication)
                             : compute + communication;
  }

  /// Of one micro-batch on the slowest stage.
  double computeSeconds() const {
    double flops = std::max(work.productFlops / pp, work.heaviestLayerFlops) / tp;
    double activations = width * work.activations / tp +
                         (options.sequenceParallel ? 0 : 2 * work.narrowActivations * (1 - 1 / tp));
    double bytes = (1 + elementwiseTraffic) * rows * activations / pp + width * weights;
    return passes() * (hardware.productSeconds(rows * flops, bytes, width == 2 ? 16 : 32) +
                       3 * real(work.layers) / pp * hardware.launchSeconds) +
           (turns > 1 ? 4 * trained / hardware.memoryBandwidth : 0);
  }

  /// Moments come and go once in a step. Weights come for each pass.
  double hostSeconds() const {
    double moments = options.offload == "none" ? 0 : momentBytes() * trained / updateShards();
    double streamed =
        options.offload == "params" ? turns * passes() * width * weights / real(mesh.shards()) : 0;
    return (moments + streamed) / hardware.hostBandwidth;
  }

  double shardSeconds() const {
    double calls = real(work.layers) / pp;
    double again = options.strategy == "zero2" ? (turns - 1) / turns : 0;
    auto along = [&](StringRef axis, double share) {
      return 2 * ring(axis, share * width * weights, calls) +
             ring(axis, share * 4 * trained, calls);
    };
    double dense = 1 - work.expertWeights / std::max(work.trained + work.frozen, 1.0);
    return along("cp", 1) + along("ep", dense / real(mesh.cp)) +
           along("fsdp", 1 / real(mesh.cp * mesh.ep)) + again * ring("dp", 4 * trained, calls);
  }

  /// What is exchanged within layers. A narrow tensor is summed either forward or backward.
  double layerSeconds() const {
    double calls = real(work.layers) / layersInBlock / pp;
    return (recomputes ? 3 : 2) *
           (ring("tp", 4 * rows * work.narrowActivations / pp, work.narrowTensors / pp) +
            ring("cp", width * rows * work.attended / tp / pp, 4 * calls) +
            ring("ep", (width + 4) * rows * real(mesh.ep) * work.mixedTokens / pp, 2 * calls));
  }

  double sendSeconds() const {
    double bytes = 4 * rows * work.narrowActivations / std::max(work.narrowTensors, 1.0);
    return mesh.pp > 1 ? 2 * hardware.along(mesh.layout(), "pp").sendSeconds(bytes) : 0;
  }

  const Workload &work;
  const ProgramOptions &options;
  const Hardware &hardware;
  const Mesh &mesh;
  double tp, pp, turns;
  /// The bytes of an element that a product reads.
  double width;
  /// A micro-batch's rows on one device, as a share of the batch.
  double rows;
  double trained, weights;
  bool recomputes;
};

} // namespace

Workload::Workload(ModuleOp module) {
  for (StateOp state : module.getOps<StateOp>()) {
    double count = real(cast<ShapedType>(state.getType()).getNumElements());
    (state.getKind() == StateKind::Parameter ? trained : frozen) += count;
  }
  func::FuncOp function = mainFunction(module);
  DenseSet<Value> fromData(llvm::from_range, function.getArguments());
  DenseSet<Value> counted, countedNarrow;
  for (Operation &op : function.front()) {
    ++ops;
    hasBatchStatistics |= isa<PerMicroBatchOp>(op);
    auto data =
        llvm::filter_to_vector(op.getOperands(), [&](Value x) { return fromData.contains(x); });
    if (data.empty())
      continue;
    fromData.insert_range(op.getResults());
    if (!isa<DotOp, RoutedDotOp, ConvolutionOp, AttentionOp, ScanOp>(op))
      continue;
    llvm::erase_if(data, [](Value x) { return !isFloat(x); });
    if (auto attention = dyn_cast<AttentionOp>(op)) {
      sequence = std::max(sequence, shapeOf(attention.getQ())[1]);
      attended += 2 * real(countOf(attention.getQ()) + countOf(attention.getK()));
    } else if (auto routed = dyn_cast<RoutedDotOp>(op)) {
      experts = std::max(experts, shapeOf(routed.getWeights())[0]);
      expertWeights += real(countOf(routed.getWeights()));
      expertActivations += real(countOf(routed.getRows()) + countOf(routed));
      if (Value tokens = withoutReshapes(routed.getRows()); tokens.getDefiningOp<BroadcastOp>())
        mixedTokens += real(countOf(tokens.getDefiningOp()->getOperand(0)));
    }
    double flops = real(cast<Costed>(op).flops());
    productFlops += flops;
    bool isLayer = data.size() == 1;
    data.push_back(op.getResult(0));
    for (Value value : data) {
      activations += counted.insert(value).second ? real(countOf(value)) : 0;
      largestActivation = std::max(largestActivation, real(countOf(value)));
    }
    if (!isLayer)
      continue;
    ++layers;
    heaviestLayerFlops = std::max(heaviestLayerFlops, flops);
    Value narrow = *std::ranges::min_element(data, {}, [](Value x) { return countOf(x); });
    if (countedNarrow.insert(narrow).second) {
      narrowActivations += real(countOf(narrow));
      ++narrowTensors;
    }
  }
}

Estimate estimate(const Workload &work, const ProgramOptions &options, const Hardware &hardware) {
  Share share(work, options, hardware);
  int64_t communicators =
      Target::of(options.arch).hasLibraryBuffers ? std::ssize(options.mesh->layout()) : 0;
  return {share.seconds(), share.stateBytes() + real(communicators * program::communicatorBytes),
          share.activationBytes()};
}

} // namespace acc
