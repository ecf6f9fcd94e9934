// What a step computes.
#include "Translation.h"

#include "acc/Support/Text.h"

#include <array>
#include <cmath>

namespace acc::config {
namespace {

class Training {
public:
  explicit Training(Translation &translation)
      : translation(translation), entries(translation.entries),
        isScript(translation.subject == Subject::Script || translation.subject == Subject::Code) {}

  void run() {
    translatePrecision();
    translateBatch();
    translateClipping();
    if (Entry *reduction = entries.take("gradient_allreduce_op");
        reduction && reduction->word() != "mean")
      reduction->refuse(
          "acc's gradient is that of the whole batch's loss, so only mean is supported");
    if (isScript)
      return leaveToScript();
    translateLossScale();
    translateOptimizer();
    translateSchedule();
    for (const char *tracker : {"tensorboard", "wandb", "comet"})
      if (Entry *enabled = entries.takeIfOn(text(tracker, ".enabled")))
        translation.runWith("--report-to", tracker, {enabled});
  }

private:
  void translatePrecision() {
    Entry *source = entries.take("mixed_precision");
    std::string type =
        !source || source->isOff() ? "no" : source->choice({"no", "bf16", "fp16", "fp8"});
    for (auto [name, enabledType] :
         {std::pair("fp16", "fp16"), {"fp16.enabled", "fp16"}, {"bf16.enabled", "bf16"}}) {
      Entry *enabled = entries.takeIfOn(name);
      if (!enabled || type == enabledType)
        continue;
      if (source && source->isFlag()) {
        Translation::dismiss({enabled}, source->written + " overrides it");
      } else if (type != "no") {
        enabled->refuse(
            text("it asks for ", enabledType, ", but ", source->origin(), " for ", type));
      } else {
        source = enabled;
        type = enabledType;
      }
    }
    // As under Accelerate, a script that asks for a precision gets it where a file says no.
    if (source && !(isScript && type == "no"))
      translation.compileWith("--mixed-precision", type, {source});
  }

  void translateLossScale() {
    Entry *fixed = entries.take("fp16.loss_scale");
    Entry *power = entries.take("fp16.initial_scale_power");
    Entry *window = entries.take("fp16.loss_scale_window");
    if (translation.valueOf("--mixed-precision") != "fp16")
      return Translation::dismiss({fixed, power, window}, "the precision is not fp16");
    if (window)
      translation.runWith("--loss-scale-window", text(window->integer(1)), {window});
    if (fixed && fixed->number() > 0) {
      Translation::dismiss({power}, "fp16.loss_scale decides");
      translation.runWith("--loss-scale", formatExact(fixed->number()), {fixed});
      translation.settings.warnings.push_back(
          fixed->origin() + ": this is only the first scale, since acc always adjusts it");
    } else if (power) {
      translation.runWith("--loss-scale", formatExact(std::exp2(power->integer(0, 100))), {power});
    }
  }

  void describeScriptsBatch(const BatchRule &rule) {
    std::optional<int64_t> ranks = translation.dataRanks;
    bool isPerDevice =
        translation.hasBatchPerDevice || translation.valueOf("--batch") == "per-device";
    if (ranks && rule.perDevice)
      translation.settings.notes.push_back(
          text(rule.source, " asks for a batch of ", rule.apply(*ranks, 0).sum,
               "; for that, the script's own batches need ",
               *rule.perDevice * (isPerDevice ? 1 : *ranks), " rows"));
  }

  void translateBatch() {
    Entry *steps = entries.take("gradient_accumulation_steps");
    if (Entry *microBatches = entries.take("megatron_lm_num_micro_batches"); microBatches && steps)
      Translation::dismiss({microBatches}, steps->written + " overrides it");
    else if (microBatches)
      steps = microBatches;
    Entry *perDevice = entries.take("train_micro_batch_size_per_gpu");
    Entry *total = entries.take("train_batch_size");

    auto sizeOf = [](Entry *entry) {
      return entry ? std::optional(entry->integer(1, 1 << 20)) : std::nullopt;
    };
    auto rule = [&] {
      return BatchRule{sizeOf(perDevice), sizeOf(steps), sizeOf(total),
                       originsOf(std::array{perDevice, steps, total})};
    };

    if (isScript) {
      describeScriptsBatch(rule());
      Translation::dismiss({perDevice, total}, "the script's loader makes the batches");
      if (steps && steps->name != "gradient_accumulation_steps")
        translation.compileWith("--grad-accum", text(steps->integer(1)), {steps});
      else if (steps)
        translation.setVariable("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", text(steps->integer(1)),
                                {steps});
      return;
    }
    if (translation.valueOf("--inference"))
      return Translation::dismiss({steps, perDevice, total},
                                  "an --inference program takes no steps");
    if (translation.isGiven("--batch-size")) {
      Translation::dismiss({perDevice, total}, "--batch-size overrides it");
      perDevice = total = nullptr;
    }
    if (!perDevice && !total &&
        (translation.isGiven("--batch-size") || translation.subject == Subject::Executable)) {
      if (steps)
        translation.compileWith("--grad-accum", text(steps->integer(1)), {steps});
      return;
    }
    translation.settings.batch = rule();
  }

  void translateClipping() {
    Entry *limit = entries.take("gradient_clipping");
    if (Entry *megatrons = entries.take("megatron_lm_gradient_clipping"); megatrons && limit)
      Translation::dismiss({megatrons}, limit->written + " overrides it");
    else if (megatrons)
      limit = megatrons;
    // In code, it also turns off the Trainer's own limit.
    if (limit && limit->isOff() && translation.subject != Subject::Code)
      return;
    if (limit && isScript)
      return translation.setVariable("ACCELERATE_GRADIENT_CLIPPING",
                                     formatExact(limit->isOff() ? 0 : limit->number()), {limit});
    if (limit)
      return translation.runWith("--clip-grad-norm", formatExact(limit->number()), {limit});

    // Accelerate clips at 1 under these engines, unless DeepSpeed's own file leaves the key out.
    bool hasFile = entries.has([](const Entry &entry) { return entry.isFromDeepSpeed(); });
    bool isAuto = entries.has([](const Entry &entry) { return entry.name == "gradient_clipping"; });
    if (!isScript && !translation.valueOf("--inference") &&
        (translation.engine == Engine::Megatron ||
         (translation.engine == Engine::DeepSpeed && (isAuto || !hasFile))))
      translation.settings.run.push_back(
          {"--clip-grad-norm", "1", "Accelerate's default for gradient_clipping"});
  }

  /// As in "lr=0.1 eps=auto". python/acc/script/integrations/deepspeed.py reads these words.
  void passToScript(const std::string &variable, const std::string &block, const std::string &type,
                    std::initializer_list<std::string> names, Entry *source) {
    std::string words = "type=" + type;
    Translation::Sources sources{source};
    for (const std::string &name : names) {
      std::string key = text(block, ".params.", name);
      if (Entry *entry = entries.take(key)) {
        words += text(' ', name, '=',
                      name == "betas"         ? betasOf(*entry)
                      : name == "warmup_type" ? entry->choice({"log", "linear"})
                                              : formatExact(entry->number()));
        sources.push_back(entry);
      } else if (entries.has([&](const Entry &other) { return other.name == key; })) {
        words += text(' ', name, "=auto");
      }
    }
    translation.setVariable(variable, words, sources);
  }

  void leaveToScript() {
    if (Entry *type = entries.take("scheduler.type"))
      passToScript("ACC_CONFIG_SCHEDULER", "scheduler", scheduleOf(*type),
                   {"warmup_min_lr", "warmup_max_lr", "warmup_num_steps", "warmup_type",
                    "total_num_steps", "warmup_min_ratio", "cos_min_ratio"},
                   type);
    Entry *type = entries.take("optimizer.type");
    Entry *decay = entries.take("optimizer.params.weight_decay");
    if (!type)
      return;
    requireBiasCorrection();
    passToScript("ACC_CONFIG_OPTIMIZER", "optimizer", optimizerOf(*type, decay),
                 {"lr", "betas", "eps", "weight_decay", "momentum"}, type);
  }

  static std::string scheduleOf(const Entry &type) {
    if (type.word() == "onecycle" || type.word() == "lrrangetest")
      type.refuse(text("acc has WarmupLR, WarmupDecayLR and WarmupCosineLR, but not ", type.value));
    return type.choice({"WarmupLR", "WarmupDecayLR", "WarmupCosineLR"});
  }

  void requireBiasCorrection() {
    if (Entry *corrects = entries.take("optimizer.params.bias_correction");
        corrects && !corrects->boolean())
      corrects->refuse("acc's Adam always corrects the bias");
  }

  static std::string betasOf(const Entry &betas) {
    size_t comma = betas.value.find(',');
    std::array both{betas, betas};
    both[0].value.resize(std::min(comma, betas.value.size()));
    both[1].value.erase(0, comma + 1);
    if (comma == std::string::npos || both[0].number() >= 1 || both[1].number() >= 1)
      betas.refuse(text("expected two numbers below 1, not '", betas.value, "'"));
    return text(formatExact(both[0].number()), ',', formatExact(both[1].number()));
  }

  void passOn(const std::string &name, const std::string &flag) {
    if (Entry *entry = entries.take(name))
      translation.runWith(flag, formatExact(entry->number()), {entry});
  }

  /// DeepSpeed's Adam decouples the weight decay unless told not to.
  std::string optimizerOf(const Entry &type, const Entry *decay) {
    std::string name = type.word();
    Entry *mode = entries.take("optimizer.params.adam_w_mode");
    if (name == "sgd" || name == "adamw")
      return name;
    if (name != "adam" && name != "fusedadam" && name != "deepspeedcpuadam")
      type.refuse(text("acc has Adam, AdamW and SGD, but not ", type.value));
    if (mode)
      return mode->boolean() ? "adamw" : "adam";
    bool decays = decay ? decay->number() > 0 : entries.has([](const Entry &entry) {
      return entry.name == "optimizer.params.weight_decay";
    });
    return decays ? "adamw" : "adam";
  }

  void translateOptimizer() {
    Entry *type = entries.take("optimizer.type");
    Entry *decay = entries.take("optimizer.params.weight_decay");
    requireBiasCorrection();
    Entry *torch = entries.takeIfOn("optimizer.params.torch_adam");
    Translation::dismiss({torch}, "acc's optimizers are those of torch.optim");
    if (type)
      translation.compileWith("--optimizer", optimizerOf(*type, decay), {type});

    if (decay)
      translation.runWith("--weight-decay", formatExact(decay->number()), {decay});
    else if (type && !torch && translation.valueOf("--optimizer") == "adamw" &&
             !entries.has([](const Entry &entry) { return entry.name.ends_with(".weight_decay"); }))
      translation.runWith("--weight-decay", "0", {type}); // DeepSpeed's default, and not PyTorch's.

    if (translation.valueOf("--optimizer") == "sgd")
      return passOn("optimizer.params.momentum", "--momentum");
    passOn("optimizer.params.eps", "--eps");
    if (Entry *betas = entries.take("optimizer.params.betas"))
      translation.runWith("--betas", betasOf(*betas), {betas});
  }

  void translateSchedule() {
    Entry *rate = entries.take("optimizer.params.lr");
    Entry *type = entries.take("scheduler.type");
    std::string kind = type ? scheduleOf(*type) : "";
    bool isCosine = kind == "WarmupCosineLR";
    if (Entry *peak =
            type && !isCosine ? entries.take("scheduler.params.warmup_max_lr") : nullptr) {
      if (rate && rate->number() != peak->number())
        Translation::dismiss({rate}, "the scheduler's warmup_max_lr decides");
      rate = peak;
    }
    if (rate)
      translation.runWith("--lr", formatExact(rate->number()), {rate});
    if (!type)
      return;

    translation.runWith("--schedule",
                        isCosine             ? "cosine"
                        : kind == "WarmupLR" ? "constant"
                                             : "linear",
                        {type});
    Entry *curve = entries.take("scheduler.params.warmup_type");
    // With "auto", the steps come from --warmup-steps, which is linear.
    if (Entry *steps = entries.take("scheduler.params.warmup_num_steps")) {
      translation.runWith("--warmup-steps", text(steps->integer(0)), {steps});
      if (!curve)
        translation.runWith("--warmup-curve", "log", {type});
    }
    if (curve)
      translation.runWith("--warmup-curve", curve->choice({"log", "linear"}), {curve});
    if (Entry *steps =
            kind == "WarmupLR" ? nullptr : entries.take("scheduler.params.total_num_steps"))
      translation.runWith("--decay-steps", text(steps->integer(1)), {steps});

    if (isCosine) {
      passOn("scheduler.params.warmup_min_ratio", "--warmup-from");
      passOn("scheduler.params.cos_min_ratio", "--decay-to");
    } else if (Entry *least = entries.take("scheduler.params.warmup_min_lr");
               least && least->number() > 0) {
      if (!rate || rate->number() < least->number())
        least->refuse("it needs a warmup_max_lr that is at least as large");
      std::string fraction = formatExact(least->number() / rate->number());
      translation.runWith("--warmup-from", fraction, {least});
      if (kind == "WarmupDecayLR")
        translation.runWith("--decay-to", fraction, {least});
    }
  }

  Translation &translation;
  Entries &entries;
  bool isScript;
};

} // namespace

void translateTraining(Translation &translation) { Training(translation).run(); }

} // namespace acc::config
