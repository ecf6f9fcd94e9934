// Products in which each row has a matrix of its own, as in a mixture of experts.

include "acc/IR/Base.td"

def RoutedDotOp : Step_Op<"routed_dot", [Pure, HasGradient, HasFactors, HasCost,
                                         AllElementTypesMatch<["rows", "weights"]>]> {
  let summary = "Each row times the matrix of its expert";
  let description = [{
    `rows` is [..., k] and `experts` [...]. `weights` is [experts, k, n], or with `transposed`
    [experts, n, k]. A row whose number is no expert's gives zeros, and one row in `share` is
    expected to have an expert.

    The rows stay in their order, so the batch divides as it does anywhere. `group-rows` sorts
    those that a device ends up with.
    ```mlir
    %y = step.routed_dot %x, %w by %chosen
        : (tensor<64x2x16xf32>, tensor<8x16x32xf32>, tensor<64x2xi64>) -> tensor<64x2x32xf32>
    ```
  }];
  let arguments = (ins Step_Floats:$rows, Step_Floats:$weights, Step_Integers:$experts,
                       UnitAttr:$transposed, DefaultValuedAttr<I64Attr, "1">:$share);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = [{
    $rows `,` (`transposed` $transposed^)? $weights `by` $experts attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def RoutedOuterOp : Step_Op<"routed_outer", [Pure, HasGradient, HasFactors, HasCost,
                                             AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "For each expert, the sum of the outer products of its rows";
  let description = [{
    [..., m] and [..., n] give [experts, m, n]. It is the weights' gradient in `step.routed_dot`.
  }];
  let arguments = (ins Step_Floats:$lhs, Step_Floats:$rhs, Step_Integers:$experts,
                       DefaultValuedAttr<I64Attr, "1">:$share);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$lhs `,` $rhs `by` $experts attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def GroupedMatmulOp : Step_Op<"grouped_matmul", [Pure, HasCost, IsLibraryCall,
                                                 AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A product for each group of adjacent rows: the routed product that libraries run";
  let description = [{
    Group g is the rows from `starts[g]` up to the next group, or to the end. If `rhs` has a matrix
    for each group, this is `step.routed_dot`, and if it has rows, `step.routed_outer`. The rows
    before the first group are *idle*: they are not read, and their results may be anything.
  }];
  let arguments = (ins Step_Floats:$lhs, Step_Floats:$rhs, 1DTensorOf<[I32]>:$starts,
                       UnitAttr:$transposed, DefaultValuedAttr<I64Attr, "1">:$share);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = [{
    $lhs `,` (`transposed` $transposed^)? $rhs `from` $starts attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool sumsRows() { return rankOf(getRhs()) == 2; }
  }];
}
