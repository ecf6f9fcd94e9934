// The passes of passes/shard.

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
