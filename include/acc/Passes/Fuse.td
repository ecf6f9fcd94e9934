// The passes of passes/fuse.

def GroupRows : AccPass<"group-rows", "Sort the rows of routed products by expert"> {
  let description = [{
    The products become grouped ones. What lies between two of them and treats each row by itself
    stays sorted too, so a mixture moves its rows once on the way in and once on the way out.
  }];
}

def SkipIdleRows : AccPass<"skip-idle-rows", "Let kernels skip the rows that grouped products will not read"> {
  let description = [{ Under `ep` a device has room for all rows, and spends time only on its own. }];
}

def JoinParts : AccPass<"join-parts", "Turn the gradient of a split into a concatenation">;

def LowerProducts : AccPass<"lower-products", "Bring dots and attention into the libraries' forms"> {
  let options = [Option<"widen", "widen", "bool", "false", "The libraries take fp32 only">];
}

def SinkSlices : AccPass<"sink-slices", "Work on a padded tensor as it is, and cut the results"> {
  let description = [{
    Reductions mask the padding, and padding the result again is a mask too. So the loss over a
    padded vocabulary and its gradient are aligned rows of one kernel, which can run in place.
  }];
}

def MergeProducts : AccPass<"merge-products", "Run products that share an operand as one"> {
  let description = [{
    It merges where joining the weights is free, because a kernel narrows them anyway. The products
    of the backward pass follow.
  }];
}

def FormEpilogues : AccPass<"form-epilogues", "Let a product add its bias, or add to a running total">;

def DecomposeProducts : AccPass<"decompose-products", "Compute convolutions and matmuls without their library"> {
  let description = [{
    A convolution becomes a gather of its windows and a dot. A matmul becomes a sum of products,
    which is fused into one kernel that uses no tensor core. That is the way of all in f64.
    A grouped matmul becomes a batch of dots over tiles of rows, each within one group.
  }];
  let options = [ListOption<"declined", "declined", "std::string", "The kinds, as --decompose names them">];
}

def SplitScatters : AccPass<"split-scatters", "Add updates that meet in two parallel stages"> {
  let description = [{
    A scatter adds the updates of one row in turn, and an embedding's gradient has thousands for the
    padding token. So chunks of updates are summed side by side first. For a small table each chunk
    gets a copy, and the copies are summed. For a large one, a chunk's updates of one row are added
    to the first of them, and a second scatter takes those to the table. The order is fixed, so the
    sum still repeats exactly.
  }];
}

def LowerSorts : AccPass<"lower-sorts", "Turn each sort into rounds of merging"> {
  let description = [{
    An element and its position make one integer key, so the order is stable and repeats exactly.
    For the first few of many, only the chunks with the best minima are merged.
  }];
}

def SplitCumulations : AccPass<"split-cumulations", "Take a long running total in chunks, side by side">;

def SplitReductions : AccPass<"split-reductions", "Reduce in stages where one has too little parallelism"> {
  let options = [Option<"fewRows", "few-rows", "int64_t", "8", "Up to this many long rows are split">];
}

def FormViews : AccPass<"form-views", "Fold reshapes, transposes and slices into strides">;

def KeepCasts : AccPass<"keep-casts", "Keep the narrow copies of weights as state"> {
  let description = [{
    The optimizer's kernel then writes them, while it has the new weights at hand. A second
    function, @step.prepare, makes them the first time.
  }];
}

def RecomputeCheap : AccPass<"recompute-cheap", "Make a product's operand again instead of keeping it"> {
  let description = [{
    It applies where the backward pass reads the operand's sources anyway, as it does for an
    activation or a norm. The price is then one more store.
  }];
  let options = [Option<"leastIntensity", "least-intensity", "int64_t", "0",
                        "The product's FLOPs for each byte of the operand, below which the store is too dear">];
}

def AssembleInPlace : AccPass<"assemble-in-place", "Write the parts of a concatenation where they belong">;

def Fuse : AccPass<"fuse", "Choose what is stored, and group the rest into kernels">;

def BatchLaunches : AccPass<"batch-launches", "Run equal kernels in one launch"> {
  let description = [{ It follows scheduling, and moves no kernel past a collective that needs it. }];
}
