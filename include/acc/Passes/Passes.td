// The passes, in the order that acc-compile first runs them.

include "mlir/Pass/PassBase.td"

class AccPass<string name, string text> : Pass<name, "::mlir::ModuleOp"> {
  let summary = text;
  let dependentDialects = ["::acc::StepDialect"];
}

//===--- simplify/ ----------------------------------------------------------------------------===//

def Rebatch : AccPass<"rebatch", "Change the batch size of a graph that was exported for one"> {
  let options = [Option<"rows", "rows", "int64_t", "1", "The new batch size">];
}

def SelectParameters : AccPass<"select-parameters", "Choose which parameters are trained"> {
  let options = [
    ListOption<"train", "train", "std::string", "Train exactly the names in which one is found">,
    ListOption<"freeze", "freeze", "std::string", "Then freeze the names in which one is found">];
}

def AddLoss : AccPass<"add-loss", "Turn @forward into a function that returns one scalar loss"> {
  let options = [
    Option<"loss", "loss", "std::string", "", "output:NAME, cross-entropy, causal-lm, mse or bce; empty to choose">,
    Option<"functionName", "name", "std::string", "\"train\"", "The function's new name">];
}

def MaskRows : AccPass<"mask-rows", "Make the step right for a batch with fewer real rows"> {
  let description = [{
    Follows the batch through the graph, masks what each reduction over it reads, and turns
    `step.extent` into a constant or a multiple of the scalar `valid_rows`. The loss then does not
    depend on the spare rows, so their gradients are zero and the backward pass needs no masks.
    It also marks the outputs of @forward that have a part for each row.
  }];
  let options = [Option<"runningTotals", "running-totals", "bool", "false",
                        "Return the loss of all batches since step 1, as if they were one">];
}

def SelectOutputs : AccPass<"select-outputs", "Turn @forward into @predict, without unused inputs"> {
  let options = [Option<"all", "all", "bool", "false",
                        "Keep every output, and not just those with a part for each row">];
}

def Simplify : AccPass<"simplify", "Fold, canonicalise and share equal ops">;

def RaiseComposites : AccPass<"raise-composites", "Recognise norms and cross-entropy">;

def RaiseAttention : AccPass<"raise-attention", "Recognise attention, its masks and its head groups">;

def CheckIndices : AccPass<"check-indices", "Make sure that no index outside its table goes unnoticed"> {
  let description = [{
    A constant index is checked now, and an input by the runtime before step 1. Any other is
    counted by the step, whose extra result stops the run.
  }];
}

def LegalizeAttention : AccPass<"legalize-attention", "Decompose attention that no library can run"> {
  let description = [{ That includes attention whose bias needs a gradient. }];
  let options = [
    Option<"widthMultiple", "width-multiple", "int64_t", "1", "The library's head widths are multiples of this">,
    Option<"widest", "widest", "int64_t", "0", "The library's widest head; 0 if there is no library">];
}

//===--- train/ -------------------------------------------------------------------------------===//

def Differentiate : AccPass<"differentiate", "Add the backward pass, ending in step.gradient ops">;

def Decompose : AccPass<"decompose", "Replace the composites that only had a gradient to offer">;

def MixPrecision : AccPass<"mix-precision", "Run the model's products in bf16"> {
  let description = [{
    Dots and attention read bf16, and write it if another product follows. All else stays fp32:
    parameters, their gradients, and elementwise work, which costs only its loads and stores.
  }];
}

def AddOptimizer : AccPass<"add-optimizer", "Add gradient clipping, the moments and the update"> {
  let options = [Option<"optimizer", "optimizer", "std::string", "\"adamw\"", "sgd, adam or adamw">];
}

//===--- shard/ -------------------------------------------------------------------------------===//

def Accumulate : AccPass<"accumulate", "Split the step into a loop over micro-batches"> {
  let description = [{
    Micro-batches are a mesh axis in time: the step is partitioned along it, and each all-reduce
    becomes a running total. A total that the rest needs first, such as the count of valid tokens,
    gets an earlier loop, provided that it depends on no parameter.
  }];
  let options = [Option<"count", "count", "int64_t", "1", "Micro-batches in a step">];
}

def SeedShardings : AccPass<"seed-shardings", "Declare the mesh, and what the strategy splits"> {
  let options = [
    Option<"strategy", "strategy", "std::string", "\"ddp\"", "single, ddp, zero1, zero2 or fsdp">,
    Option<"devices", "devices", "int64_t", "1", "Ranks in all">];
}

def PropagateShardings : AccPass<"propagate-shardings", "Give each op its layouts along one axis"> {
  let options = [Option<"axis", "axis", "std::string", "", "The mesh axis">];
}

def Partition : AccPass<"partition", "Rewrite the step as one device along an axis runs it"> {
  let options = [Option<"axis", "axis", "std::string", "", "The mesh axis">];
}

//===--- fuse/ --------------------------------------------------------------------------------===//

def LowerProducts : AccPass<"lower-products", "Bring dots and attention into the libraries' forms"> {
  let options = [Option<"widen", "widen", "bool", "false", "The libraries take fp32 only">];
}

def SplitReductions : AccPass<"split-reductions", "Reduce in stages where one has too little parallelism"> {
  let options = [Option<"fewRows", "few-rows", "int64_t", "8", "Up to this many long rows are split">];
}

def FormViews : AccPass<"form-views", "Fold reshapes, transposes and slices into strides">;

def Fuse : AccPass<"fuse", "Choose what is stored, and group the rest into kernels">;

//===--- plan/ --------------------------------------------------------------------------------===//

def Schedule : AccPass<"schedule", "Start collectives early and await them late">;

def PlanMemory : AccPass<"plan-memory", "Give every tensor its place in one arena"> {
  let description = [{
    The model's own state comes first, so that it lies alike in all functions of a program.
  }];
  let options = [Option<"reserved", "reserved", "int64_t", "0",
                        "Where another function's moments end: all else goes after it">];
}
