#include "Keys.h"

#include <algorithm>
#include <map>
#include <sstream>

namespace acc::config {
namespace {

/// Keys that fare alike.
class Table {
public:
  /// The keys that follow are in this section, and start with this prefix.
  Table &under(std::string newSection, std::string newPrefix) {
    section = std::move(newSection);
    prefix = std::move(newPrefix);
    return *this;
  }
  Table &read(const char *names) { return add(Fate::Read, "nothing here depends on it", names); }
  Table &unneeded(const char *reason, const char *names) {
    return add(Fate::Unneeded, reason, names);
  }
  Table &refused(const char *reason, const char *names) {
    return add(Fate::Refused, reason, names);
  }

  std::vector<Key> keys;

private:
  Table &add(Fate fate, const char *reason, const char *names) {
    std::istringstream words(names);
    for (std::string name; words >> name;)
      keys.push_back({prefix + name, section, fate, reason});
    return *this;
  }

  std::string section, prefix;
};

constexpr const char *planned = "the compiler plans buffers, buckets and their overlap";
constexpr const char *wholeWeights = "acc saves whole weights, and checkpoints that fit any mesh";
constexpr const char *loadsShards = "each rank loads only its own shards";
constexpr const char *compiles = "acc compiles the whole step";
constexpr const char *modelsOwn = "that is the model's own business";
constexpr const char *forTpu = "acc-launch runs on each TPU host";
constexpr const char *onEachMachine = "acc-launch is started on each machine";

void addAccelerateSections(Table &table) {
  table.under("fsdp_config", "fsdp_")
      .read("version sharding_strategy reshard_after_forward offload_params "
            "activation_checkpointing")
      .unneeded("acc shards every parameter, and gathers it just before its use",
                "auto_wrap_policy transformer_layer_cls_to_wrap min_num_params use_orig_params "
                "ignored_modules")
      .unneeded(planned, "backward_prefetch backward_prefetch_policy forward_prefetch "
                         "limit_all_gathers")
      .read("activation_checkpointing_offload")
      .unneeded(wholeWeights, "state_dict_type")
      .unneeded(loadsShards, "cpu_ram_efficient_loading sync_module_states");

  table.under("deepspeed_config", "")
      .read("deepspeed_config_file zero_stage offload_optimizer_device offload_param_device")
      .read("offload_optimizer_nvme_path offload_param_nvme_path")
      .unneeded(loadsShards, "zero3_init_flag")
      .unneeded("the heads travel in the type that they have",
                "seq_parallel_communication_data_type")
      .unneeded(wholeWeights, "zero3_save_16bit_model")
      .unneeded(onEachMachine, "deepspeed_multinode_launcher deepspeed_hostfile "
                               "deepspeed_exclusion_filter deepspeed_inclusion_filter")
      .unneeded("the compiler finds the experts", "deepspeed_moe_layer_cls_names");

  table.under("parallelism_config", "parallelism_config_")
      .read("dp_replicate_size dp_shard_size tp_size cp_size sp_size")
      .unneeded("the compiler chooses how attention is divided",
                "cp_backend cp_comm_strategy sp_backend sp_seq_length sp_seq_length_is_variable "
                "sp_attn_implementation");

  table.under("megatron_lm_config", "megatron_lm_")
      .read("tp_degree pp_degree num_micro_batches gradient_clipping sequence_parallelism "
            "recompute_activations recompute_granularity use_distributed_optimizer use_custom_fsdp "
            "optimizer_cpu_offload context_parallel_size expert_model_parallel_size")
      .unneeded("tp divides experts like other layers", "expert_tensor_parallel_size")
      .unneeded("the compiler cuts the stages and chooses what to recompute",
                "decoder_last_pipeline_num_layers recompute_num_layers recompute_method")
      .unneeded(modelsOwn, "attention_dropout hidden_dropout eod_mask_loss "
                           "calculate_per_token_loss use_rotary_position_embeddings")
      .unneeded(compiles, "attention_backend")
      .unneeded("softmax and the optimizer are always fp32",
                "attention_softmax_in_fp32 use_precision_aware_optimizer")
      .unneeded("checkpoints always hold the optimizer", "no_load_optim no_save_optim")
      .unneeded(planned, "overlap_cpu_optimizer_d2h_h2d");

  table.under("fp8_config", "fp8_")
      .unneeded("acc has one recipe for fp8",
                "backend format margin interval amax_history_len amax_history_length "
                "amax_compute_algo amax_compute_algorithm override_linear_precision "
                "use_autocast_during_eval opt_level optimization_level "
                "enable_fsdp_float8_all_gather pad_inner_dim");
  table.under("dynamo_config", "dynamo_")
      .unneeded(compiles, "backend mode use_fullgraph use_dynamic use_regional_compilation");
  table.under("mpirun_config", "mpirun_").unneeded(onEachMachine, "hostfile ccl");
  table.under("ipex_config", "").unneeded(compiles, "ipex use_xpu");
}

std::vector<Key> makeAccelerateKeys() {
  Table table;
  table
      .read("compute_environment distributed_type mixed_precision fp16 num_processes num_machines "
            "machine_rank gpu_ids main_process_ip main_process_port max_restarts use_cpu cpu "
            "multi_gpu tpu main_training_function use_fsdp use_deepspeed use_megatron_lm "
            "use_parallelism_config "
            "num_cpu_threads_per_process gradient_accumulation_steps gradient_clipping")
      .unneeded("acc-launch has its own way to meet and watch the ranks",
                "rdzv_backend rdzv_conf same_network monitor_interval role")
      .unneeded("the job prints each line once", "log_dir tee")
      .unneeded("all ranks run one compiled program, so their collectives always match", "debug")
      .unneeded("acc leaves the placing of threads to the system", "enable_cpu_affinity")
      .unneeded("acc-launch tells a script from an executable", "no_python")
      .unneeded("--mixed-precision says what is narrowed", "downcast_bf16")
      .unneeded(forTpu, "tpu_name tpu_zone command_file "
                        "commands tpu_use_cluster tpu_cluster no_tpu_cluster tpu_use_sudo tpu_vm "
                        "tpu_env vm env")
      .refused("acc does not submit jobs to SageMaker",
               "ec2_instance_type iam_role_name image_uri profile region base_job_name "
               "pytorch_version transformers_version py_version sagemaker_inputs_file "
               "sagemaker_metrics_file additional_args.* aws_access_key_id aws_secret_access_key");
  addAccelerateSections(table);
  return table.keys;
}

void addZeroKeys(Table &table) {
  table.under("", "zero_optimization.")
      .read("stage offload_optimizer.device offload_param.device cpu_offload cpu_offload_params "
            "cpu_offload_param zero_hpz_partition_size mics_shard_size")
      .read("offload_optimizer.nvme_path offload_param.nvme_path")
      .unneeded(planned, "allgather_partitions allgather_bucket_size overlap_comm reduce_scatter "
                         "reduce_bucket_size contiguous_gradients sub_group_size "
                         "round_robin_gradients use_multi_rank_bucket_allreduce "
                         "stage3_prefetch_bucket_size stage3_param_persistence_threshold "
                         "stage3_model_persistence_threshold stage3_max_live_parameters "
                         "stage3_max_reuse_distance stage3_module_granularity_threshold "
                         "stage3_use_all_reduce_for_fetch_params prefetch_bucket_size "
                         "param_persistence_threshold max_live_parameters max_reuse_distance "
                         "memory_efficient_linear cpu_offload_use_pin_memory legacy_stage1 "
                         "mics_hierarchical_params_gather override_module_apply leaf_module.* "
                         "allgather_size allgather_sequential stage3_allgather_sequential "
                         "model_persistence_threshold module_granularity_threshold "
                         "use_all_reduce_for_fetch_params save_muon_momentum_buffer_in_memory")
      .unneeded(wholeWeights, "stage3_gather_16bit_weights_on_model_save "
                              "stage3_gather_fp16_weights_on_model_save "
                              "gather_16bit_weights_on_model_save elastic_checkpoint "
                              "load_from_fp32_weights pipeline_loading_checkpoint")
      .unneeded("unused parameters need no flag", "ignore_unused_parameters find_unused_parameters")
      .unneeded(compiles, "log_trace_cache_warnings enable_sanity_checks")
      .refused("acc does not quantise what it sends",
               "zero_quantized_weights zero_quantized_gradients "
               "zero_quantized_nontrainable_weights zeropp_loco_param.*")
      .refused("acc updates every parameter in every step", "zenflow.*");
  for (const char *part : {"offload_optimizer.", "offload_param."})
    table.under("", std::string("zero_optimization.") + part)
        .unneeded(planned,
                  "pin_memory buffer_count buffer_size max_in_cpu pipeline_read "
                  "pipeline_write pipeline fast_init ratio super_offload cpuadam_cores_perc");
}

std::vector<Key> makeDeepSpeedKeys() {
  Table table;
  table
      .read("train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps "
            "gradient_clipping fp16.enabled fp16.loss_scale fp16.initial_scale_power bf16.enabled "
            "fp16.loss_scale_window bfloat16.enabled optimizer.type scheduler.type "
            "tensor_parallel.autotp_size "
            "gradient_allreduce_op sequence_parallel_size tensorboard.enabled wandb.enabled "
            "comet.enabled")
      .unneeded("acc adjusts the loss scale as GradScaler does",
                "fp16.hysteresis fp16.consecutive_hysteresis "
                "fp16.min_loss_scale fp16.check_overflow")
      .unneeded("weights, gradients and their sums stay fp32",
                "fp16.auto_cast fp16.fp16_master_weights_and_grads bf16.immediate_grad_update "
                "bf16.check_grad_overflow bf16.bf16_master_weights_and_grads "
                "bf16.bf16_optimizer_states communication_data_type data_types.* fp32_allreduce "
                "seq_parallel_communication_data_type prescale_gradients "
                "gradient_predivide_factor bf16.check_overflow bf16.auto_cast bf16.loss_scale "
                "bf16.loss_scale_window bf16.initial_scale_power bf16.hysteresis "
                "bf16.min_loss_scale fp16.opt_level bfloat16.*")
      .unneeded(planned,
                "sparse_gradients disable_allgather graph_harvesting pipeline.* "
                "use_data_before_expert_parallel_ use_data_before_expert_parallelism "
                "tensor_parallel.* allgather_size vocabulary_size managed_gradient_accumulation")
      .unneeded(compiles, "zero_allow_untested_optimizer zero_force_ds_cpu_optimizer compile.* "
                          "optimizer.legacy_fusion hybrid_engine.*")
      .unneeded("--recompute chooses what is recomputed", "activation_checkpointing.*")
      .unneeded("the log has every step, and --profile and --explain tell the rest",
                "steps_per_print wall_clock_breakdown memory_breakdown dump_state flops_profiler.* "
                "comms_logger.* csv_monitor.* timers.* log_level")
      .read("expert_parallel.enabled expert_parallel.autoep_size")
      .unneeded("the compiler finds the experts", "expert_parallel.*")
      .unneeded("trackers write under --out, and read their own environment variables",
                "tensorboard.* wandb.* comet.*")
      .unneeded(wholeWeights, "checkpoint.* nebula.*")
      .unneeded(planned, "aio.*")
      .unneeded("the executable has --drop-last", "dataloader_drop_last")
      .refused("use fp16 or bf16 instead", "amp.enabled torch_autocast.enabled")
      .refused("acc does not have it",
               "autotuning.enabled elasticity.enabled curriculum_learning.enabled "
               "data_efficiency.enabled progressive_layer_drop.enabled eigenvalue.enabled "
               "quantize_training.enabled compression_training.* sparse_attention.* "
               "weight_quantization.*")
      .unneeded("that feature is off",
                "amp.* torch_autocast.* autotuning.* elasticity.* curriculum_learning.* "
                "data_efficiency.* progressive_layer_drop.* eigenvalue.* quantize_training.*");
  table.under("", "optimizer.params.")
      .read("lr betas eps weight_decay momentum adam_w_mode torch_adam bias_correction")
      .unneeded(compiles, "fused foreach")
      .refused("acc's optimizers do not have it", "amsgrad nesterov dampening maximize")
      .refused("DeepSpeed refuses it too; use gradient_clipping", "max_grad_norm");
  table.under("", "scheduler.params.")
      .read("warmup_min_lr warmup_max_lr warmup_num_steps warmup_type total_num_steps "
            "warmup_min_ratio cos_min_ratio")
      .unneeded("a run resumes from its checkpoint", "last_batch_iteration");
  addZeroKeys(table);
  return table.keys;
}

} // namespace

std::span<const Key> accelerateKeys() {
  static const std::vector<Key> keys = makeAccelerateKeys();
  return keys;
}

std::span<const Key> deepSpeedKeys() {
  static const std::vector<Key> keys = makeDeepSpeedKeys();
  return keys;
}

const Key *findKey(std::span<const Key> keys, const std::string &name) {
  auto found = std::ranges::find(keys, name, &Key::name);
  if (found == keys.end())
    found = std::ranges::find_if(keys, [&](const Key &key) {
      return key.name.ends_with(".*") &&
             (name + '.').starts_with(key.name.substr(0, key.name.size() - 1));
    });
  return found == keys.end() ? nullptr : &*found;
}

std::span<const Section> accelerateSections() {
  static const std::vector<Section> sections{{"fsdp_config", "fsdp_"},
                                             {"deepspeed_config", ""},
                                             {"parallelism_config", "parallelism_config_"},
                                             {"megatron_lm_config", "megatron_lm_"},
                                             {"fp8_config", "fp8_"},
                                             {"dynamo_config", "dynamo_"},
                                             {"mpirun_config", "mpirun_"},
                                             {"ipex_config", ""}};
  return sections;
}

std::string commonName(const std::string &deepSpeedKey) {
  static const std::map<std::string, std::string> names{
      {"zero_optimization.stage", "zero_stage"},
      {"zero_optimization.offload_optimizer.device", "offload_optimizer_device"},
      {"zero_optimization.offload_param.device", "offload_param_device"},
      {"zero_optimization.offload_optimizer.nvme_path", "offload_optimizer_nvme_path"},
      {"zero_optimization.offload_param.nvme_path", "offload_param_nvme_path"},
      {"zero_optimization.cpu_offload_param", "zero_optimization.cpu_offload_params"},
      {"bfloat16.enabled", "bf16.enabled"}};
  auto found = names.find(deepSpeedKey);
  return found == names.end() ? deepSpeedKey : found->second;
}

} // namespace acc::config
