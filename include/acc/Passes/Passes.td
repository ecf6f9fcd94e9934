// The passes. `acc-compile --dump-passes` shows their order.

include "mlir/Pass/PassBase.td"

class AccPass<string name, string text> : Pass<name, "::mlir::ModuleOp"> {
  let summary = text;
  let dependentDialects = ["::acc::StepDialect"];
}

def HardwareOption : Option<"hardware", "hardware", "std::string", "\"{}\"",
                            "Figures for the cost model, in JSON as for --hardware">;
def PartialOption : Option<"partial", "partial", "bool", "false",
                           "The function has only some of the weights, and others may follow it">;

def LimitsOption : Option<"takesLimits", "takes-limits", "bool", "true",
                          "The library's attention takes a mask as limits">;

include "acc/Passes/Sizes.td"
include "acc/Passes/Simplify.td"
include "acc/Passes/Pipeline.td"
include "acc/Passes/Train.td"
include "acc/Passes/Shard.td"
include "acc/Passes/Memory.td"
include "acc/Passes/Layout.td"
include "acc/Passes/Fuse.td"
include "acc/Passes/Plan.td"
