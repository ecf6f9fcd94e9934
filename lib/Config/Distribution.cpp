// Where a run goes, and what is divided there.
#include "Translation.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "acc/Target/Gpus.h"

#include <algorithm>
#include <array>
#include <utility>

namespace acc::config {
namespace {

/// A strategy for the axis that divides the batch, and the sizes of the axes that have been given.
struct Layout {
  std::string strategy = "ddp";
  int64_t replicas = 1, shards = 1, tp = 1, pp = 1, cp = 1, ep = 1;
  /// Whether the sizes are all given. If not, the batch is divided among the devices left over.
  bool isComplete = false;
  Translation::Sources sources;

  int64_t devices() const { return replicas * shards * ep * sharingRows(); }
  /// The devices that work on the same rows.
  int64_t sharingRows() const { return tp * pp * cp; }
};

class Distribution {
public:
  explicit Distribution(Translation &translation)
      : translation(translation), entries(translation.entries) {}

  void run() {
    translateHardware();
    layout.sources.push_back(translation.engineSource);
    if (translation.engine == Engine::Fsdp)
      readFsdp();
    else if (translation.engine == Engine::DeepSpeed)
      readDeepSpeed();
    else if (translation.engine == Engine::Megatron)
      readMegatron();
    readParallelism();
    translateProcesses();
    translateLayout();
    translateMachines();
  }

private:
  /// A script gets the batch of Accelerate's run, whatever mesh acc's own flags then ask for.
  void translateProcesses() {
    Entry *type = translation.engineSource;
    bool takesAllDevices =
        type && type->name != "deepspeed_config_file" && !type->name.empty() && type->value != "NO";
    Entry *source = count ? count : takesAllDevices ? type : nullptr;
    if (translation.subject != Subject::Script || !source || translation.isCountOwn ||
        (translation.isFileOwn && !source->isFlag()) || translation.valueOf("--batch") == "global")
      return;
    translation.hasBatchPerDevice = true;
    if (translation.engine != Engine::Plain)
      translation.setVariable("ACC_HAS_ENGINE", "1", {type});
    translation.setVariable(
        "ACC_PROCESSES",
        devices ? text(std::max<int64_t>(*devices / layout.sharingRows(), 1)) : "all", {source});
  }

  /// The size of an axis, which is 1 if it is not given.
  int64_t axis(const std::string &name) {
    Entry *entry = entries.take(name);
    int64_t size = entry ? entry->integer(1, 1 << 12) : 1;
    if (size > 1)
      layout.sources.push_back(entry);
    return size;
  }

  /// A script that has come this far goes on, in another way that gives the same result.
  void refuseOrReplace(const Entry &entry, const std::string &refusal, const char *instead) {
    if (translation.subject != Subject::Code)
      entry.refuse(refusal);
    translation.settings.notes.push_back(text(entry.origin(), ": ", instead));
  }

  void noteMissingGpus(const Entry &wish) {
    if (translation.subject == Subject::Executable || translation.valueOf("--target") ||
        translation.valueOf("--arch"))
      return;
    // CUDA reads its variable once, so it has to be set before the first look.
    translation.settings.setVariables();
    if (findGpus().count == 0)
      translation.settings.warnings.push_back(
          wish.origin() + " asks for GPUs, and none is visible; the target is the CPU");
  }

  void translateHardware() {
    Entry *type = translation.engineSource;
    Entry *cpu = entries.takeIfOn("cpu");
    if (!cpu)
      cpu = entries.takeIfOn("use_cpu");
    if (!cpu && type && type->value == "MULTI_CPU")
      cpu = type;
    Entry *tpu = entries.takeIfOn("tpu");
    if (tpu && (entries.takeIfOn("cpu") || entries.takeIfOn("multi_gpu")))
      tpu->refuse("it cannot go with --cpu or --multi_gpu; choose one");
    if (!tpu && !cpu && type && type->value == "XLA")
      tpu = type;
    if (tpu) {
      Translation::dismiss({cpu}, "--tpu overrides it");
      translation.compileWith("--target", "tpu", {tpu});
    } else if (cpu && entries.takeIfOn("multi_gpu"))
      Translation::dismiss({cpu}, "--multi_gpu overrides it");
    else if (cpu)
      translation.compileWith("--target", "cpu", {cpu});

    if (Entry *main = entries.take("main_training_function");
        !tpu || translation.subject != Subject::Script)
      Translation::dismiss({main}, "it is for scripts on TPUs");
    else
      translation.setVariable("ACC_MAIN_FUNCTION", main ? main->value : "main",
                              {main ? main : tpu});

    count = entries.take("num_processes");
    if (count)
      devices = count->integer(1, mostDevices);
    if (Entry *ids = entries.take("gpu_ids"); ids && ids->word() != "all") {
      std::string list = ids->value;
      std::erase_if(list, [](char letter) {
        return std::string_view(" []").find(letter) != std::string_view::npos;
      });
      if (list.empty() || (list.find_first_not_of("0123456789,") != std::string::npos &&
                           !list.starts_with("GPU-") && !list.starts_with("MIG-")))
        ids->refuse(text("expected all, or a list such as 0,1, not '", ids->value, "'"));
      translation.setVariable("CUDA_VISIBLE_DEVICES", list, {ids});
      noteMissingGpus(*ids);
    } else if (type && !tpu && (type->value == "MULTI_GPU" || type->name == "multi_gpu")) {
      noteMissingGpus(*type);
    }
    if (Entry *threads = entries.take("num_cpu_threads_per_process")) {
      if (translation.subject == Subject::ModelFile)
        Translation::dismiss({threads}, "it is for acc-launch");
      else
        translation.setVariable("OMP_NUM_THREADS", text(threads->integer(1)), {threads});
    }
  }

  void readFsdp() {
    static const std::vector<std::string> names{"FULL_SHARD", "SHARD_GRAD_OP", "NO_SHARD",
                                                "HYBRID_SHARD", "HYBRID_SHARD_ZERO2"};
    static const std::array strategies{"fsdp", "zero2", "ddp", "hsdp", "hsdp"};
    Entry *version = entries.take("fsdp_version");
    Entry *named = entries.take("fsdp_sharding_strategy");
    Entry *reshards = entries.take("fsdp_reshard_after_forward");
    bool isSecond = version && version->integer(1, 2) == 2;
    Entry *chosen = named ? named : reshards;
    if (named && reshards) {
      bool prefersReshards = named->isFlag() == reshards->isFlag() ? isSecond : reshards->isFlag();
      chosen = prefersReshards ? reshards : named;
      Translation::dismiss({prefersReshards ? named : reshards}, chosen->written + " decides");
    }

    layout.strategy = "fsdp";
    layout.sources.push_back(chosen);
    if (chosen && chosen == reshards && (chosen->isOn() || chosen->isOff()))
      layout.strategy = chosen->isOn() ? "fsdp" : "zero2";
    else if (chosen && std::isdigit(static_cast<unsigned char>(chosen->value[0])))
      layout.strategy = strategies[chosen->integer(1, std::ssize(names)) - 1];
    else if (chosen)
      layout.strategy = strategies[std::ranges::find(names, chosen->choice(names)) - names.begin()];

    if (Entry *offloads = entries.takeIfOn("fsdp_offload_params"))
      translation.compileWith("--offload", "params", {offloads});
    if (Entry *recomputes = entries.takeIfOn("fsdp_activation_checkpointing"))
      translation.compileWith("--recompute", "blocks", {recomputes});
    if (Entry *offloads = entries.takeIfOn("fsdp_activation_checkpointing_offload"))
      translation.compileWith("--offload-activations", "", {offloads});
  }

  /// The entry that asks for the optimizer's state or the parameters to be offloaded, or null.
  Entry *offloaded(const std::string &what, const std::string &olderName) {
    Entry *older = entries.takeIfOn(olderName);
    Entry *device = entries.take(what + "_device");
    Entry *folder = entries.take(what + "_nvme_path");
    std::string where =
        !device || device->isOff() ? "none" : device->choice({"none", "cpu", "nvme"});
    if (where != "nvme")
      Translation::dismiss({folder}, "the device is not nvme");
    else if (translation.valueOf("--offload-dir"))
      Translation::dismiss({folder}, "all that is offloaded goes to one folder");
    else if (folder && !folder->isOff())
      translation.compileWith("--offload-dir", folder->value, {folder});
    else
      refuseOrReplace(*device, "nvme needs a folder; set nvme_path, or give --offload-dir",
                      "without an nvme_path, acc offloads to host memory");
    return where != "none" ? device : older;
  }

  void readDeepSpeed() {
    Entry *given = entries.take("zero_stage");
    // Accelerate's default is 2, and that of DeepSpeed's own file 0.
    bool hasFile = entries.has([](const Entry &entry) { return entry.isFromDeepSpeed(); });
    int64_t stage = given ? given->integer(0, 3) : hasFile ? 0 : 2;
    layout.strategy = std::array{"ddp", "zero1", "zero2", "fsdp"}[stage];
    if (given)
      layout.sources = {given};
    layout.tp = axis("tensor_parallel.autotp_size");
    layout.cp = axis("sequence_parallel_size");
    if (Entry *divides = entries.take("expert_parallel.enabled"); divides && divides->isOn())
      layout.ep = axis("expert_parallel.autoep_size");
    for (const char *name :
         {"zero_optimization.zero_hpz_partition_size", "zero_optimization.mics_shard_size"})
      if (Entry *group = entries.take(name); group && group->integer(-1) > 1)
        refuseOrReplace(*group, "to shard within groups of devices, use --mesh dp=N,fsdp=M",
                        "acc shards over all devices, unless --mesh says otherwise");

    Entry *moments = offloaded("offload_optimizer", "zero_optimization.cpu_offload");
    Entry *weights = nullptr;
    if (stage == 3)
      weights = offloaded("offload_param", "zero_optimization.cpu_offload_params");
    else
      for (const char *name : {"offload_param_device", "offload_param_nvme_path",
                               "zero_optimization.cpu_offload_params"})
        Translation::dismiss({entries.take(name)}, "only stage 3 offloads parameters");
    if (moments || weights)
      translation.compileWith("--offload", weights ? "params" : "optimizer", {moments, weights});
  }

  void readMegatron() {
    layout.tp = axis("megatron_lm_tp_degree");
    layout.pp = axis("megatron_lm_pp_degree");
    layout.cp = axis("megatron_lm_context_parallel_size");
    layout.ep = axis("megatron_lm_expert_model_parallel_size");
    for (auto [name, strategy] : {std::pair("megatron_lm_use_distributed_optimizer", "zero1"),
                                  {"megatron_lm_use_custom_fsdp", "fsdp"}})
      if (Entry *entry = entries.takeIfOn(name)) {
        layout.strategy = strategy;
        layout.sources.push_back(entry);
      }
    sequenceParallel = entries.takeIfOn("megatron_lm_sequence_parallelism");

    Entry *recomputes = entries.takeIfOn("megatron_lm_recompute_activations");
    Entry *grain = entries.take("megatron_lm_recompute_granularity");
    if (recomputes || (grain && !grain->isOff()))
      translation.compileWith("--recompute", "blocks", {recomputes, grain});
    if (Entry *offloads = entries.takeIfOn("megatron_lm_optimizer_cpu_offload"))
      translation.compileWith("--offload", "optimizer", {offloads});
  }

  void readParallelism() {
    entries.takeIfOn("use_parallelism_config");
    int64_t cp = axis("parallelism_config_cp_size") * axis("parallelism_config_sp_size");
    int64_t replicas = axis("parallelism_config_dp_replicate_size");
    int64_t shards = axis("parallelism_config_dp_shard_size");
    int64_t tp = axis("parallelism_config_tp_size");
    if (replicas * shards * tp * cp == 1)
      return;
    layout.tp = std::max(layout.tp, tp);
    layout.cp = std::max(layout.cp, cp);
    // With Ulysses, Accelerate gives the devices that are left to DeepSpeed.
    layout.isComplete = replicas * shards * tp > 1 || translation.engine != Engine::DeepSpeed;
    if (!layout.isComplete)
      return;
    // The zero strategies shard along the axis of the replicas.
    bool isZero = layout.strategy.starts_with("zero") && replicas == 1;
    layout.replicas = isZero ? shards : replicas;
    layout.shards = isZero ? 1 : shards;
    if (!isZero)
      layout.strategy = shards > 1 ? "fsdp" : "ddp";
  }

  /// Gives the devices that the other axes leave to the one that divides the batch.
  void fitToDevices() {
    if (!devices || *devices == layout.devices())
      return;
    std::string sizes = originsOf(layout.sources);
    if (layout.isComplete && !count->isFlag())
      count->refuse(text("it is ", *devices, ", but the sizes of ", sizes, " multiply to ",
                         layout.devices()));
    int64_t &data = layout.strategy == "fsdp" ? layout.shards : layout.replicas;
    int64_t others = layout.devices() / data;
    if (*devices % others != 0)
      count->refuse(text("it is ", *devices, ", but ", sizes, " need a multiple of ", others));
    data = *devices / others;
  }

  void translateMesh() {
    fitToDevices();
    std::vector<std::string> names, axes;
    for (auto [name, size] : {std::pair("dp", layout.replicas),
                              {"fsdp", layout.shards},
                              {"tp", layout.tp},
                              {"pp", layout.pp},
                              {"cp", layout.cp},
                              {"ep", layout.ep}})
      if (size > 1) {
        names.emplace_back(name);
        axes.push_back(text(name, '=', size));
      }
    // Settings in code have no count of processes, so their sizes must say it.
    bool namesMesh =
        axes.size() > 1 || layout.cp * layout.ep > 1 || translation.subject == Subject::Code;
    if (namesMesh)
      translation.compileWith("--mesh", join(axes, ","), layout.sources);
    if (layout.replicas > 1 && (!namesMesh || layout.strategy.starts_with("zero")))
      translation.compileWith("--strategy", layout.strategy == "fsdp" ? "ddp" : layout.strategy,
                              layout.sources);
    else if (!namesMesh)
      translation.compileWith("--strategy", names[0], layout.sources);
    if (translation.subject != Subject::Code)
      devices = layout.devices();
  }

  void translateLayout() {
    Entry *type = translation.engineSource;
    bool isAlone = type && type->value == "NO" && translation.engine == Engine::Plain &&
                   devices.value_or(1) == 1;
    if (translation.isGiven("--mesh") || translation.isGiven("--strategy")) {
      std::string flag = translation.isGiven("--mesh") ? "--mesh" : "--strategy";
      std::erase_if(layout.sources,
                    [](Entry *entry) { return entry && entry->value == "MULTI_CPU"; });
      Translation::dismiss(layout.sources, flag + " overrides it");
      Translation::dismiss({std::exchange(sequenceParallel, nullptr)}, flag + " overrides it");
      if (count && !count->isFlag() &&
          (flag == "--mesh" || translation.valueOf("--strategy") == "single")) {
        Translation::dismiss({count}, flag + " overrides it");
        devices.reset();
      }
    } else if (layout.devices() > 1) {
      translateMesh();
    } else if (translation.engine != Engine::Plain ||
               (type && translation.subject == Subject::ModelFile)) {
      // Without an engine, a script's own plugins choose, and an executable has chosen.
      translation.compileWith("--strategy", isAlone ? "single" : layout.strategy, layout.sources);
      if (isAlone)
        devices = 1;
    } else if (isAlone) {
      devices = 1;
    }

    if (sequenceParallel && layout.tp > 1)
      translation.compileWith("--sequence-parallel", "", {sequenceParallel});
    else
      Translation::dismiss({sequenceParallel}, "there is no tensor parallelism");
    if (devices)
      translation.dataRanks = std::max<int64_t>(*devices / layout.sharingRows(), 1);
    if (!devices || translation.isGiven("--devices"))
      return;
    Translation::Sources sources = count ? Translation::Sources{count} : layout.sources;
    if (translation.subject == Subject::ModelFile)
      translation.compileWith("--devices", text(*devices), sources);
    else
      translation.launchWith("--num-processes", text(*devices), sources);
  }

  void translateMachines() {
    Entry *machines = entries.take("num_machines");
    bool isSeveral = machines && machines->integer(1, mostDevices) > 1;
    if (isSeveral && translation.subject == Subject::ModelFile)
      translation.compileWith("--num-machines", text(machines->integer(1)), {machines});
    else if (isSeveral)
      translation.launchWith("--num-machines", text(machines->integer(1)), {machines});
    if (Entry *restarts = entries.take("max_restarts"))
      translation.launchWith("--max-restarts", text(restarts->integer(0)), {restarts});

    Entry *rank = entries.take("machine_rank");
    Entry *address = entries.take("main_process_ip");
    Entry *port = entries.take("main_process_port");
    if (!isSeveral && translation.subject != Subject::ModelFile) {
      // The launcher has seen its own flags. A file's port would only keep two jobs from running.
      for (Entry *entry : {rank, address, port})
        if (entry && !entry->isFlag())
          entry->dismissal = "there is one machine";
      return;
    }
    if (address && translation.subject != Subject::ModelFile &&
        address->value.find_first_not_of("0123456789") == std::string::npos)
      address->refuse(text("'", address->value, "' is no address; give that of machine 0"));
    if (rank)
      translation.launchWith("--machine-rank", text(rank->integer(0)), {rank});
    if (address)
      translation.launchWith("--main-process-ip", address->value, {address});
    if (port)
      translation.launchWith("--main-process-port", text(port->integer(0, 65535)), {port});
  }

  Translation &translation;
  Entries &entries;
  Layout layout;
  Entry *count = nullptr;
  std::optional<int64_t> devices;
  Entry *sequenceParallel = nullptr;
};

} // namespace

void translateDistribution(Translation &translation) { Distribution(translation).run(); }

} // namespace acc::config
