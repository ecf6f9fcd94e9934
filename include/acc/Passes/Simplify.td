// The passes of passes/simplify.

def Rebatch : AccPass<"rebatch", "Change the batch size of a graph that was exported for one"> {
  let options = [Option<"rows", "rows", "int64_t", "1", "The new batch size">];
}

def SelectParameters : AccPass<"select-parameters", "Choose which parameters are trained"> {
  let options = [
    ListOption<"train", "train", "std::string", "Train exactly the names in which one is found">,
    ListOption<"freeze", "freeze", "std::string", "Then freeze the names in which one is found">];
}

def AddLoss : AccPass<"add-loss", "Turn @forward into a function that returns one scalar loss"> {
  let description = [{
    An output that has been through a softmax or a sigmoid gets no second one: the loss starts from
    the scores before it. The default is an error where cross-entropy cannot be meant.
  }];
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

def RaiseRouting : AccPass<"raise-routing", "Recognise a product whose matrix is looked up for each row"> {
  let description = [{ It becomes a `step.routed_dot`, which never makes those copies of the weights. }];
}

def CheckIndices : AccPass<"check-indices", "Make sure that no index outside its table goes unnoticed"> {
  let description = [{
    A constant index is checked now, and an input by the runtime before step 1. Any other is
    counted by the step, whose extra result stops the run.
  }];
}

def LegalizeAttention : AccPass<"legalize-attention", "Decompose attention that no library can run"> {
  let description = [{
    That includes attention whose bias needs a gradient. If the library takes no limits, short ones
    are written out as a bias.
  }];
  let options = [
    Option<"widthMultiple", "width-multiple", "int64_t", "1", "The library's head widths are multiples of this">,
    Option<"widest", "widest", "int64_t", "0", "The library's widest head; 0 if there is no library">,
    Option<"plainOnly", "plain-only", "bool", "false", "The library takes no bias and no dropout">,
    LimitsOption,
    ListOption<"declined", "declined", "std::string", "Further kinds to decompose, as --decompose names them">];
}

def NormalizeBias : AccPass<"normalize-bias", "Keep attention's bias in the range that cuDNN computes with"> {
  let description = [{
    cuDNN keeps a query's log-sum-exp for the backward pass, and under a bias of -1e38 that has no
    digit left for the scores. Softmax ignores a shift, so each query's highest bias becomes 0, and
    the lowest are raised to a finite floor. A query with no key left is handled outside the call:
    under -infinity its result is zeroed, and under a finite mask the query is, so that it weighs
    all keys alike. It keeps its gradient, and what it gives the keys is added by two small products.
  }];
}
