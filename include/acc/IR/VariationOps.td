// Ops that exist only for their gradient.

include "acc/IR/Base.td"

def VariationOp : Step_Op<"variation",
    [Pure, Elementwise, HasGradient, HasDecomposition, AllTypesMatch<["input", "result"]>]> {
  let summary = "Zero, with the input's gradient: what `step.stop_gradient` leaves out";
  let description = [{ Adding it to a value sends a gradient a cheaper way, at no cost forward. }];
  let arguments = (ins Step_Floats:$input);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}
