// The ops that say how a device runs the step.

include "acc/IR/Base.td"

def LoopOp : Step_Op<"loop", [HasStablehlo, RecursiveMemoryEffects, SingleBlock]> {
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

    If `chunk` is set, a worker takes that many rows in turn, and some results are reductions of
    [chunks, chunk, columns] over the middle dimension. A `batched` fusion is the same kernel as the
    fusion before it, and runs in the same launch.

    If `rows` is set, the results have that many, and the last input counts the first ones that are
    idle, as in `step.grouped_matmul`. The kernel skips them, and is expected to do one in `share`.
  }];
  let arguments = (ins Variadic<Step_Tensor>:$inputs, OptionalAttr<I64Attr>:$columns,
                       OptionalAttr<I64Attr>:$chunk, UnitAttr:$batched,
                       OptionalAttr<I64Attr>:$rows, OptionalAttr<I64Attr>:$share);
  let results = (outs Variadic<Step_Tensor>:$results);
  let builders = [OpBuilder<(ins "::mlir::TypeRange":$types, "::mlir::ValueRange":$inputs,
                                 "::mlir::IntegerAttr":$columns), [{
    build($_builder, $_state, types, inputs, columns, ::mlir::IntegerAttr(), ::mlir::UnitAttr(),
          ::mlir::IntegerAttr(), ::mlir::IntegerAttr());
  }]>];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type(operands, results) $region";
  let hasVerifier = 1;
}

def YieldOp : Step_Op<"yield", [Pure, Terminator, ParentOneOf<["LoopOp", "ScanOp", "FusionOp"]>]> {
  let summary = "The results of a body";
  let arguments = (ins Variadic<Step_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def MergeOp : Step_Op<"merge", [Pure, SameOperandsAndResultElementType]> {
  let summary = "One round of a merge sort, on each row of a matrix of distinct keys";
  let description = [{
    A row consists of sorted runs of `run` keys, of which the last may be shorter. Each two become
    one, which is cut to its first `keep` keys.
  }];
  let arguments = (ins 2DTensorOf<[I64]>:$input, ConfinedAttr<I64Attr, [IntPositive]>:$run,
                       ConfinedAttr<I64Attr, [IntPositive]>:$keep);
  let results = (outs 2DTensorOf<[I64]>:$result);
  let assemblyFormat = "$input `runs` $run `keep` $keep attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The length of the result's rows.
    static int64_t sizeAfter(int64_t size, int64_t run, int64_t keep);
  }];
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

def AssembleOp : Step_Op<"assemble", [Pure, SameOperandsAndResultElementType]> {
  let summary = "A concatenation whose parts are written in place: no work and no copy";
  let description = [{
    The result and each part are seen as matrices of `rows` rows, and the parts lie side by side.
    A part has no other use, and comes from an op that can leave room between its rows.
  }];
  let arguments = (ins Variadic<Step_Tensor>:$parts, ConfinedAttr<I64Attr, [IntPositive]>:$rows);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$parts `in` $rows `rows` attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The op that `value` is a part of, or null.
    static AssembleOp of(::mlir::Value value);
    /// In elements: from one row to the next, and from the result's start to a part's.
    int64_t getPitch();
    int64_t getOffsetOf(::mlir::Value part);
  }];
}
