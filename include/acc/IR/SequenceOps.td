// Ops that go along a dimension in order: recurrences, running totals and sorting.

include "acc/IR/Base.td"

def ScanOp : Step_Op<"scan", [Pure, HasStablehlo, IsolatedFromAbove, SingleBlock, AttrSizedOperandSegments,
                              HasFactors, HasCost]> {
  let summary = "A recurrence: runs its body `count` times, and stacks what each turn gives";
  let description = [{
    The body takes the carried values, which start as `inits`; then one entry of dimension 0 of each
    of the `sequences`; then the `invariants`. It yields the next carried values, and then its
    outputs. The results are the last carried values, and then each output's stack, in the order of
    the sequences even with `reverse`.

    The body never communicates. A dimension whose entries it keeps apart, such as the batch, is a
    factor of the whole op.

    ```mlir
    %last, %all = step.scan 100 times from(%h) over(%xs) with(%w)
        : (tensor<8x4xf32>, tensor<100x8x4xf32>, tensor<4x4xf32>) -> (tensor<8x4xf32>, tensor<100x8x4xf32>) {
    ^bb0(%state: tensor<8x4xf32>, %x: tensor<8x4xf32>, %weight: tensor<4x4xf32>):
      %kept = step.dot "ab,cb->ac" %state, %weight : (tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
      %next = arith.addf %kept, %x : tensor<8x4xf32>
      step.yield %next, %next : tensor<8x4xf32>, tensor<8x4xf32>
    }
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$count, Variadic<Step_Tensor>:$inits,
                       Variadic<Step_Tensor>:$sequences, Variadic<Step_Tensor>:$invariants,
                       UnitAttr:$reverse);
  let results = (outs Variadic<Step_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $count `times` (`reverse` $reverse^)? `from` `` `(` $inits `)` `over` `` `(` $sequences `)`
    `with` `` `(` $invariants `)` attr-dict `:` functional-type(operands, results) $region
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The body's arguments for the inits, the sequences and the invariants.
    ::mlir::ValueRange getCarried();
    ::mlir::ValueRange getEntries();
    ::mlir::ValueRange getCaptures();
    /// What the body yields.
    ::mlir::ValueRange getNextCarried();
    ::mlir::ValueRange getOutputs();
    /// The results for those.
    ::mlir::ValueRange getFinals();
    ::mlir::ValueRange getStacks();

    /// The invariant that `value` stands for in a body, or null.
    static ::mlir::Value invariantFor(::mlir::Value value);
    /// Resizes the body, after the operands and results were resized along factors.
    void fitBody();
  }];
}

def CumulateOp : Step_Op<"cumulate",
    [Pure, HasStablehlo, AllTypesMatch<["input", "result"]>, HasGradient, HasFactors, HasValue]> {
  let summary = "Each element combined with all before it along `dim`, or with `reverse` all after it";
  let arguments = (ins Step_Reduction:$kind, Step_Numbers:$input, I64Attr:$dim, UnitAttr:$reverse);
  let results = (outs Step_Numbers:$result);
  let assemblyFormat = "$kind $input `dim` $dim (`reverse` $reverse^)? attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def SortOp : Step_Op<"sort", [Pure, HasStablehlo, HasFactors, HasValue]> {
  let summary = "The positions along `dim` of the first elements in sorted order";
  let description = [{
    The result's size along `dim` says how many. Equal elements keep their order, and NaN is above
    every number. A gather gives the elements, and so their gradient.

    ```mlir
    %best = step.sort %scores dim 1 descending : tensor<8x50000xf32> -> tensor<8x5xi64>
    ```
  }];
  let arguments = (ins Step_Numbers:$input, I64Attr:$dim, UnitAttr:$descending);
  let results = (outs StaticShapeTensorOf<[I64]>:$result);
  let assemblyFormat = [{
    $input `dim` $dim (`descending` $descending^)? attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}
