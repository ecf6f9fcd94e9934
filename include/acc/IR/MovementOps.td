// Ops that move elements without computing new ones.

include "acc/IR/Base.td"

class Step_MovementOp<string mnemonic> : Step_Op<mnemonic,
    [Pure, HasStablehlo, Movement, SameOperandsAndResultElementType, HasGradient, HasFactors, HasValue]> {
  let results = (outs Step_Tensor:$result);
  let hasVerifier = 1;
  let hasFolder = 1;
  let hasCanonicalizeMethod = 1;
}

def BroadcastOp : Step_MovementOp<"broadcast"> {
  let summary = "Repeats the input along new dimensions";
  let description = [{
    Input dimension i becomes result dimension `dims[i]`, of the same size. `dims` increases.

    ```mlir
    %rows = step.broadcast %bias dims [1] : tensor<4xf32> -> tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Step_Tensor:$input, DenseI64ArrayAttr:$dims);
  let assemblyFormat = "$input `dims` $dims attr-dict `:` type($input) `->` type($result)";
}

def ReshapeOp : Step_MovementOp<"reshape"> {
  let summary = "The same elements, in the same row-major order";
  let arguments = (ins Step_Tensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def TransposeOp : Step_MovementOp<"transpose"> {
  let summary = "Result dimension i is input dimension `permutation[i]`";
  let arguments = (ins Step_Tensor:$input, DenseI64ArrayAttr:$permutation);
  let assemblyFormat = "$input $permutation attr-dict `:` type($input) `->` type($result)";
}

def SliceOp : Step_MovementOp<"slice"> {
  let summary = "Result element i is input element `starts + i * steps`";
  let arguments = (ins Step_Tensor:$input, DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps);
  let assemblyFormat = [{
    $input `from` $starts `by` $steps attr-dict `:` type($input) `->` type($result)
  }];
}

def ConcatOp : Step_MovementOp<"concat"> {
  let summary = "Joins the inputs along a dimension";
  let arguments = (ins Variadic<Step_Tensor>:$inputs, I64Attr:$dim);
  let assemblyFormat = "$inputs `dim` $dim attr-dict `:` type($inputs) `->` type($result)";
}

def PadOp : Step_MovementOp<"pad"> {
  let summary = "Places the input at `low` in a tensor filled with a scalar";
  let arguments = (ins Step_Tensor:$input, Step_Tensor:$fill, DenseI64ArrayAttr:$low);
  let assemblyFormat = [{
    $input `at` $low `in` $fill attr-dict `:` type($input) `,` type($fill) `->` type($result)
  }];
}

def IotaOp : Step_Op<"iota", [Pure, HasStablehlo, HasFactors, HasValue]> {
  let summary = "Each element's index along a dimension";
  let arguments = (ins I64Attr:$dim);
  let results = (outs Step_Integers:$result);
  let assemblyFormat = "`dim` $dim attr-dict `:` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def GatherOp : Step_Op<"gather",
    [Pure, HasStablehlo, HasGradient, HasFactors, HasValue, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Reads the input at computed positions";
  let description = [{
    Input dimension i follows result dimension `dims[i]`, or, where that is -1, the next of
    `indices`. Each index tensor has the result's shape, usually by a broadcast that costs nothing.
    Indices are clamped to the input, so padding cannot read out of bounds.

    ```mlir
    %embedded = step.gather %table[%ids] dims [-1, 1]
        : (tensor<251x64xf32>, tensor<8x64xi64>) -> tensor<8x64xf32>
    ```
  }];
  let arguments = (ins Step_Tensor:$input, Variadic<Step_Integers>:$indices, DenseI64ArrayAttr:$dims);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = [{
    $input `[` $indices `]` `dims` $dims attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def ScatterOp : Step_Op<"scatter", [Pure, HasStablehlo, HasGradient, HasFactors, AllTypesMatch<["init", "result"]>,
                                    AllElementTypesMatch<["init", "updates"]>]> {
  let summary = "Adds each update to `init` where `step.gather` would have read it";
  let description = [{ Updates that meet are added in row-major order, so the sum repeats exactly. }];
  let arguments = (ins Step_Numbers:$init, Step_Numbers:$updates, Variadic<Step_Integers>:$indices,
                       DenseI64ArrayAttr:$dims);
  let results = (outs Step_Numbers:$result);
  let assemblyFormat = [{
    $updates `into` $init `[` $indices `]` `dims` $dims attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}
