// The passes of passes/plan.

def BucketCollectives : AccPass<"bucket-collectives", "Send small tensors together"> {
  let description = [{
    Small collectives of one kind become a concat, one collective and slices. A bucket of weights is
    gathered where the first is needed. Any other bucket leaves with its last member, and never
    makes a product wait for that.
  }];
}

def Schedule : AccPass<"schedule", "Start collectives early and await them late"> {
  let description = [{
    A reduction starts as soon as its operand exists, and a gather of weights as early as its
    estimated time needs. Each kind may keep one tensor alive for this, and a 32nd of the step's
    memory. Totals of a loop that are reduced after it overlap its last turn. Early results are
    finished right after the last product that they need.
  }];
  let options = [HardwareOption];
}

def PlanMemory : AccPass<"plan-memory", "Give every tensor its place in one arena"> {
  let description = [{
    State that outlives the function gets only a number, which the runtime binds to an address. A
    library's workspace is a temporary that lives for one call.
  }];
  let options = [Option<"listsPeak", "lists-peak", "bool", "false", "Record what is alive at the peak">,
                 Option<"listsUsage", "lists-usage", "bool", "false", "Record the bytes alive at each op">,
                 Option<"hasWorkspaces", "has-workspaces", "bool", "false", "Plan for CUDA's libraries">,
                 Option<"placesTemporaries", "places-temporaries", "bool", "true",
                        "Otherwise only state, inputs and results get a place">];
}

def ExportStablehlo : AccPass<"export-stablehlo", "Write the planned function in StableHLO"> {
  let description = [{
    State, inputs and scalars become arguments, and results and new state become results. Each keeps
    its address, and a state that is both is donated. Every op gives its own form, or else its
    decomposition. The ops are unregistered, so that no StableHLO library is needed.
  }];
}
