// Shardings, collectives, and the ops that say how a device runs the step.

include "acc/IR/Base.td"

def ShardOp : Step_Op<"shard", [Pure, HasFactors, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, in a given layout along one mesh axis";
  let arguments = (ins Step_Tensor:$input, Step_Layout:$layout);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input `as` `(` $layout `)` attr-dict `:` type($input)";
}

// The result counts as an allocation: an unused collective may go, but CSE must not undo a
// deliberate second gather.
class Step_CollectiveOp<string mnemonic> : Step_Op<mnemonic,
    [HasFactors, SameOperandsAndResultElementType]> {
  let results = (outs Res<Step_Tensor, "", [MemAlloc<DefaultResource, 0, FullEffect>]>:$result);
  let hasVerifier = 1;
}

def AllReduceOp : Step_CollectiveOp<"all_reduce"> {
  let summary = "Combines the inputs of the devices along an axis";
  let arguments = (ins Step_Reduction:$kind, Step_Tensor:$input, StrAttr:$axis);
  let assemblyFormat = "$kind $input `along` $axis attr-dict `:` type($input) `->` type($result)";
}

def AllGatherOp : Step_CollectiveOp<"all_gather"> {
  let summary = "Joins the inputs of the devices along an axis, on dimension 0";
  let arguments = (ins Step_Tensor:$input, StrAttr:$axis);
  let assemblyFormat = "$input `along` $axis attr-dict `:` type($input) `->` type($result)";
}

def ReduceScatterOp : Step_CollectiveOp<"reduce_scatter"> {
  let summary = "This device's part, on dimension 0, of what `step.all_reduce` would give";
  let arguments = (ins Step_Reduction:$kind, Step_Tensor:$input, StrAttr:$axis);
  let assemblyFormat = "$kind $input `along` $axis attr-dict `:` type($input) `->` type($result)";
}

def AwaitOp : Step_Op<"await", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Waits for a collective, which runs beside the ops that stand between the two";
  let arguments = (ins Step_Tensor:$input);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def LoopOp : Step_Op<"loop", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Runs its body `count` times, each time on what the last one yielded";
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$count, Variadic<Step_Tensor>:$inits);
  let results = (outs Variadic<Step_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $count `times` `(` $inits `)` attr-dict `:` functional-type(operands, results) $region
  }];
  let hasVerifier = 1;
}

def FusionOp : Step_Op<"fusion", [Pure, IsolatedFromAbove, SingleBlock, HasCost]> {
  let summary = "Ops that become one generated kernel";
  let description = [{
    The kernel stores only what the body yields, and computes the rest where it is needed. If
    `columns` is set, it works on rows of that length: each result has an element for every element
    of a row or one for every row, and a row's reductions are done before their uses.
  }];
  let arguments = (ins Variadic<Step_Tensor>:$inputs, OptionalAttr<I64Attr>:$columns);
  let results = (outs Variadic<Step_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type(operands, results) $region";
  let hasVerifier = 1;
}

def YieldOp : Step_Op<"yield", [Pure, Terminator, ParentOneOf<["LoopOp", "FusionOp"]>]> {
  let summary = "The results of a body";
  let arguments = (ins Variadic<Step_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def ViewOp : Step_Op<"view", [Pure, SameOperandsAndResultElementType]> {
  let summary = "The input's memory, read from `offset` with `strides`: no work and no copy";
  let arguments = (ins Step_Tensor:$input, I64Attr:$offset, DenseI64ArrayAttr:$strides);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = [{
    $input `offset` $offset `strides` $strides attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}
