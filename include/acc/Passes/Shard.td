// The passes of passes/shard.

def PinShardings : AccPass<"pin-shardings", "Record the shardings that the user chose"> {
  let options = [
    ListOption<"pins", "pins", "std::string", "Each is REGEX=SPEC, as for --shard">,
    ListOption<"axes", "axes", "std::string", "The mesh's axes">,
    PartialOption];
}

def UnpackWeights : AccPass<"unpack-weights", "Give each part of a packed projection its own product"> {
  let description = [{
    A weight that holds q, k and v side by side gets a dimension for them, so that the heads of all
    three can be split alike. The cuts then move from the product's result to the weight.
  }];
  let options = [Option<"choose", "choose", "bool", "true", "Else unpack only weights that have that dimension">];
}

def Accumulate : AccPass<"accumulate", "Split the step into a loop over micro-batches"> {
  let description = [{
    Micro-batches are a mesh axis in time: the step is partitioned along it, and each all-reduce
    becomes a running total. A total that the rest needs first, such as the count of valid tokens,
    gets an earlier loop, provided that it depends on no parameter.
  }];
  let options = [Option<"count", "count", "int64_t", "1", "Micro-batches in a step">,
                 Option<"exact", "exact", "bool", "false", "Refuse BatchNorm too, whose result would change">];
}

def SeedLayers : AccPass<"seed-layers", "Declare the axis `tp`, and which weights it splits"> {
  let description = [{
    Dimensions that ops tie together form a class, such as a block's heads or its hidden units.
    Splitting a class divides the products that have it, and costs a collective wherever it is
    summed or needed whole. The classes with the most work for their traffic are taken, as long as
    no tensor is in two. That gives pairs of columns and rows, heads, and the vocabulary.
  }];
  let options = [
    Option<"devices", "devices", "int64_t", "1", "Ranks along the axis">,
    Option<"choose", "choose", "bool", "true", "Else keep the splits that the state has">,
    PartialOption];
}

def SeedShardings : AccPass<"seed-shardings", "Declare the mesh, and what the strategy splits"> {
  let options = [
    Option<"strategy", "strategy", "std::string", "\"ddp\"", "single, ddp, zero1, zero2 or fsdp">,
    Option<"devices", "devices", "int64_t", "1", "Ranks along the strategy's axis">,
    Option<"axis", "axis", "std::string", "", "cp or ep, in place of the strategy's own axis">,
    Option<"last", "last", "bool", "true", "No other axis is seeded after this one">,
    LimitsOption];
}

def PropagateShardings : AccPass<"propagate-shardings", "Give each op its layouts along one axis"> {
  let options = [
    Option<"axis", "axis", "std::string", "", "The mesh axis">,
    Option<"sequence", "sequence", "bool", "false", "Split the sequence wherever the weights split nothing">];
}

def Partition : AccPass<"partition", "Rewrite the step as one device along an axis runs it"> {
  let options = [Option<"axis", "axis", "std::string", "", "The mesh axis">];
}

def StripeQueries : AccPass<"stripe-queries", "Balance attention whose queries are divided among the devices"> {
  let description = [{
    Later queries see more keys. So the devices deal them out in turn before the op, and return the
    results after it.
  }];
}
