// Which of Accelerate's ways to distribute a run is meant.
#include "Translation.h"

#include "acc/Support/Text.h"

#include <array>

namespace acc::config {
namespace {

struct EngineNames {
  Engine engine;
  std::string type, flag, section;
};

const std::array<EngineNames, 3> engines{{
    {Engine::Fsdp, "FSDP", "use_fsdp", "fsdp_config"},
    {Engine::DeepSpeed, "DEEPSPEED", "use_deepspeed", "deepspeed_config"},
    {Engine::Megatron, "MEGATRON_LM", "use_megatron_lm", "megatron_lm_config"},
}};

std::string typeOf(const Entry &entry) {
  // Tools that load and save YAML turn an unquoted NO into false.
  if (entry.isOff())
    return "NO";
  if (entry.word() == "tpu") // Accelerate's older name.
    return "XLA";
  for (const char *other : {"multi_npu", "multi_mlu", "multi_sdaa", "multi_musa", "multi_xpu",
                            "multi_hpu", "multi_neuron"})
    if (entry.word() == other)
      entry.refuse(text(entry.value, " is not supported; if that device has a PJRT plugin, use NO "
                                     "here, and pass --target pjrt --pjrt-plugin FILE"));
  return entry.choice({"NO", "MULTI_CPU", "MULTI_GPU", "XLA", "FSDP", "DEEPSPEED", "MEGATRON_LM"});
}

/// Returns the flag, if one names an engine.
Entry *chooseByFlags(Translation &translation, Entry *deepSpeedFile) {
  Entry *chosen = nullptr;
  for (const EngineNames &names : engines) {
    Entry *flag = translation.entries.takeIfOn(names.flag);
    if (!flag && names.engine == Engine::DeepSpeed)
      flag = deepSpeedFile;
    if (!flag)
      continue;
    if (chosen)
      chosen->refuse(text("it cannot go with ", flag->written, "; choose one"));
    chosen = flag;
    translation.engine = names.engine;
  }
  Entry *multiGpu = translation.entries.takeIfOn("multi_gpu");
  if (multiGpu && translation.entries.takeIfOn("cpu"))
    multiGpu->refuse("it cannot go with --cpu; choose one");
  return chosen ? chosen : multiGpu;
}

} // namespace

void chooseEngine(Translation &translation, Entry *deepSpeedFile) {
  Entries &entries = translation.entries;
  if (Entry *where = entries.take("compute_environment");
      where && where->choice({"LOCAL_MACHINE", "AMAZON_SAGEMAKER"}) != "LOCAL_MACHINE")
    where->refuse("AMAZON_SAGEMAKER is not supported: acc does not submit jobs to SageMaker; run "
                  "acc-launch on the instances themselves");

  Entry *type = entries.take("distributed_type");
  translation.engineSource = chooseByFlags(translation, deepSpeedFile);
  if (translation.engineSource) {
    Translation::dismiss({type}, translation.engineSource->written + " overrides it");
  } else if (type) {
    type->value = typeOf(*type);
    translation.engineSource = type;
  }
  for (const EngineNames &names : engines)
    if (type && translation.engineSource == type && type->value == names.type)
      translation.engine = names.engine;
  // A flag such as --zero_stage can only mean its engine.
  for (const EngineNames &names : engines)
    if (translation.engine == Engine::Plain && entries.has([&](const Entry &entry) {
          return entry.isFlag() && entry.section == names.section;
        }))
      translation.engine = names.engine;

  for (const EngineNames &names : engines)
    if (names.engine != translation.engine)
      entries.dismiss([&](const Entry &entry) { return entry.section == names.section; },
                      "distributed_type is not " + names.type);
}

} // namespace acc::config
