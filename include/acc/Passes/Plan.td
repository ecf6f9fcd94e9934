// The passes of passes/plan.

def BucketCollectives : AccPass<"bucket-collectives", "Send small tensors together">;

def Schedule : AccPass<"schedule", "Start collectives early and await them late">;

def PlanMemory : AccPass<"plan-memory", "Give every tensor its place in one arena"> {
  let description = [{
    The model's own state comes first, so that it lies alike in all functions of a program.
  }];
  let options = [Option<"reserved", "reserved", "int64_t", "0",
                        "Where another function's moments end: all else goes after it">];
}
