// The stages of a pipeline, and what passes between them.

include "acc/IR/Base.td"

def ToStageOp : Step_Op<"to_stage",
    [Pure, HasGradient, HasFactors, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, which is on one stage of the pipeline, on another";
  let description = [{
    Its gradient goes the other way, so the backward pass inherits the stages of the forward pass.
  }];
  let arguments = (ins Step_Tensor:$input, I64Attr:$source, I64Attr:$target);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input `from` $source `to` $target attr-dict `:` type($input)";
}

// A transfer ends when both stages have come to it, so they must agree on the order of all. No pass
// can change that order, because each transfer takes the token of the one before.
def SendOp : Step_Op<"send", [MemoryEffects<[MemWrite]>, AttrSizedOperandSegments]> {
  let summary = "Gives values to the stage `peer`, once those in `after` exist";
  let arguments = (ins I64Attr:$peer, Variadic<Step_Tensor>:$values, Variadic<Step_Tensor>:$after);
  let results = (outs Step_Tensor:$token);
  let assemblyFormat = [{
    `(` $values `)` `to` $peer (`after` `(` $after^ `:` type($after) `)`)? attr-dict `:`
    functional-type($values, $token)
  }];
}

def ReceiveOp : Step_Op<"recv", [MemoryEffects<[MemWrite]>]> {
  let summary = "Takes values from the stage `peer`, once those in `after` exist";
  let arguments = (ins I64Attr:$peer, Variadic<Step_Tensor>:$after);
  let results = (outs Step_Tensor:$token, Variadic<Step_Tensor>:$values);
  let assemblyFormat = [{
    `from` $peer `after` `(` $after `)` attr-dict `:` functional-type(operands, results)
  }];
}

def TaskOp : Step_Op<"task", [MemoryEffects<[MemWrite]>]> {
  let summary = "Begins the next task of a loop that has a timetable";
  let description = [{
    A task is a stretch of the body that runs by itself, for one micro-batch at a time: a forward
    pass, a backward pass, the weights' gradients, a send or a receive. `turns` lists the numbers of
    the micro-batches, from which the loop's counter is set.
  }];
  let arguments = (ins 1DTensorOf<[I64]>:$turns);
  let assemblyFormat = "$turns attr-dict `:` type($turns)";
}
