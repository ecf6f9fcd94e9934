// Shardings and collectives.

include "acc/IR/Base.td"

def ShardOp : Step_Op<"shard", [Pure, HasFactors, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, in a given layout along one mesh axis";
  let description = [{ A layout that `leads` spreads before those of the state do, as the batch's does. }];
  let arguments = (ins Step_Tensor:$input, Step_Layout:$layout, UnitAttr:$leads);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input `as` `(` $layout `)` attr-dict `:` type($input)";
}

// The result counts as an allocation: an unused collective may go, but CSE must not undo a
// deliberate second gather.
class Step_CollectiveOp<string mnemonic> : Step_Op<mnemonic,
    [HasStablehlo, HasFactors, SameOperandsAndResultElementType]> {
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

def AllToAllOp : Step_CollectiveOp<"all_to_all"> {
  let summary = "Sends entry p of dimension 0 to device p, and puts what device p sent in its place";
  let arguments = (ins Step_Tensor:$input, StrAttr:$axis);
  let assemblyFormat = "$input `along` $axis attr-dict `:` type($input) `->` type($result)";
}

def AwaitOp : Step_Op<"await", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Waits for a collective, which runs beside the ops that stand between the two";
  let arguments = (ins Step_Tensor:$input);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 1;
}
