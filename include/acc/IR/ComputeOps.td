// Contractions, reductions, random numbers, and the composite ops.

include "acc/IR/Base.td"

def DotOp : Step_Op<"dot", [Pure, HasStablehlo, HasGradient, HasFactors, HasCost,
                            AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A contraction in Einstein notation, summed in fp32 or wider";
  let description = [{
    Each letter appears in at least two of the three tensors, and at most once in each.

    ```mlir
    %y = step.dot "ac,bc->ab" %x, %w : (tensor<8x4xbf16>, tensor<16x4xbf16>) -> tensor<8x16xf32>
    ```
  }];
  let arguments = (ins StrAttr:$formula, Step_Floats:$lhs, Step_Floats:$rhs);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$formula $lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = [{ Einsum getEinsum() { return Einsum::parse(getFormula()); } }];
}

def MatmulOp : Step_Op<"matmul", [Pure, HasCost, IsLibraryCall, AttrSizedOperandSegments]> {
  let summary = "[batch, m, k] times [batch, k, n]: the dot that libraries run";
  let description = [{
    `bias`, of shape [n], is added to each row, and `addend` to the whole. Both have the result's
    element type. Operands of fp8 come with a scale each, and need not be of one kind.
  }];
  let arguments = (ins Step_Matrices:$lhs, Step_Matrices:$rhs, Optional<Step_Floats>:$bias,
                       Optional<Step_Floats>:$addend, Variadic<0DTensorOf<[F32]>>:$scales);
  let results = (outs Step_Floats:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$lhs, "::mlir::Value":$rhs), [{
    build($_builder, $_state, type, lhs, rhs, ::mlir::Value(), ::mlir::Value(), ::mlir::ValueRange());
  }]>];
  let assemblyFormat = [{
    $lhs `,` $rhs (`bias` $bias^)? (`plus` $addend^)? (`scaled` $scales^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def ReduceOp : Step_Op<"reduce",
    [Pure, HasStablehlo, SameOperandsAndResultElementType, HasGradient, HasFactors, HasValue, HasCost]> {
  let summary = "Combines the elements along `dims`, which the result lacks";
  let arguments = (ins Step_Reduction:$kind, Step_Numbers:$input,
                       DenseI64ArrayAttr:$dims);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$kind $input `over` $dims attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = [{
    /// How many input elements make one of the result.
    int64_t getReducedCount();
    /// Whether those elements are adjacent in row-major order.
    bool reducesRows();
  }];
}

def RandomOp : Step_Op<"random", [Pure, HasStablehlo, Elementwise]> {
  let summary = "A uniform value in [0, 1) that depends only on a key and a counter";
  let arguments = (ins StaticShapeTensorOf<[I64]>:$key, StaticShapeTensorOf<[I32]>:$counter);
  let results = (outs StaticShapeTensorOf<[F32]>:$result);
  let assemblyFormat = "$key `,` $counter attr-dict `:` functional-type(operands, results)";
}

class Step_CompositeOp<string mnemonic, list<Trait> traits = []> : Step_Op<mnemonic,
    !listconcat([Pure, HasGradient, HasFactors, HasDecomposition], traits)>;

class Step_SoftmaxOp<string mnemonic> : Step_CompositeOp<mnemonic, [AllTypesMatch<["input", "result"]>]> {
  let arguments = (ins Step_Floats:$input, I64Attr:$dim);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input `dim` $dim attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def SoftmaxOp : Step_SoftmaxOp<"softmax"> { let summary = "exp(x) / sum(exp(x)) along a dimension"; }
def LogSoftmaxOp : Step_SoftmaxOp<"log_softmax"> { let summary = "The logarithm of `step.softmax`"; }

def NormalizeOp : Step_CompositeOp<"normalize", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Layer norm, or without `centered` RMS norm, of the last dimension";
  let description = [{ It has no weight or bias. `scale` is what each row was multiplied by. }];
  let arguments = (ins Step_Floats:$input, F32Attr:$epsilon, UnitAttr:$centered);
  let results = (outs Step_Floats:$result, Step_Floats:$scale);
  let assemblyFormat = [{
    (`centered` $centered^)? $input `epsilon` $epsilon attr-dict `:` type($input) `,` type($scale)
  }];
  let hasVerifier = 1;
}

def CrossEntropyOp : Step_CompositeOp<"cross_entropy", [AllTypesMatch<["result", "logSumExp"]>]> {
  let summary = "Each row's loss, with the classes last; zero where the label is `ignored`";
  let arguments = (ins Step_Floats:$logits, Step_Integers:$labels, SI64Attr:$ignored);
  let results = (outs Step_Floats:$result, Step_Floats:$logSumExp);
  let assemblyFormat = [{
    $logits `,` $labels `ignoring` $ignored attr-dict `:` type($logits) `,` type($labels) `->` type($result)
  }];
  let hasVerifier = 1;
}

def DropoutOp : Step_CompositeOp<"dropout", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Zeroes elements at random, and scales up the rest";
  let description = [{
    The mask depends on the seed, the step, `stream` and the element's global index alone. For a
    padded input, that index counts within the `extents`, of which there is one for each dimension.
  }];
  let arguments = (ins Step_Floats:$input, F32Attr:$probability, I64Attr:$stream,
                       Variadic<Step_Count>:$extents);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = [{
    $input `,` $probability `stream` $stream (`within` `(` $extents^ `:` type($extents) `)`)?
    attr-dict `:` type($input)
  }];
  let hasVerifier = 1;
}

class Step_AttentionOp<string mnemonic, list<Trait> traits> : Step_Op<mnemonic,
    !listconcat([Pure, AttrSizedOperandSegments, HasFactors, HasCost, IsLibraryCall], traits)> {
  dag commonArguments = (ins Step_Floats:$q, Step_Floats:$k, Step_Floats:$v,
                             Optional<Step_Floats>:$bias, Optional<Step_Integers>:$dropoutKeys,
                             Variadic<2DTensorOf<[I32]>>:$limits, F32Attr:$scale, UnitAttr:$causal,
                             DefaultValuedAttr<F32Attr, "0.0f">:$dropout);
  string commonFormat = [{
    (`causal` $causal^)? $q `,` $k `,` $v (`bias` $bias^)? (`keys` $dropoutKeys^)?
    (`within` `(` $limits^ `)`)?
  }];
  let hasVerifier = 1;
}

def AttentionOp : Step_AttentionOp<"attention", [HasGradient, HasDecomposition]> {
  let summary = "dropout(softmax(scale * q k' + bias)) v";
  let description = [{
    `q` and the result are [batch, queries, heads, width]. `k` and `v` are [batch, keys, key heads,
    width]; consecutive query heads share a key head. `bias` is [batch or 1, heads or 1, queries,
    keys], and has no gradient. A query whose keys are all at -infinity gives zeros. `dropoutKeys`
    is [batch, heads]. `statistics`, [batch, heads, queries], is for `step.attention_gradient`.

    `limits` are a mask in linear space: `first` and `last`, [batch, queries], and the keys'
    `ranks`, [batch, keys]. A query sees the keys whose ranks lie between its two, which is enough
    for packed documents, sliding windows and padding. A rank of 0 is no key's that counts. If the
    op is also causal, the limits imply that.
  }];
  let arguments = commonArguments;
  let results = (outs Step_Floats:$result, Step_Floats:$statistics);
  let assemblyFormat = commonFormat # "attr-dict `:` functional-type(operands, results)";
}

def AttentionGradientOp : Step_AttentionOp<"attention_gradient", []> {
  let summary = "The gradients of `step.attention` with respect to q, k and v";
  let arguments = !con(commonArguments, (ins Step_Floats:$output, Step_Floats:$statistics,
                                             Step_Floats:$outputGradient));
  let results = (outs Step_Floats:$dq, Step_Floats:$dk, Step_Floats:$dv);
  let assemblyFormat = commonFormat # [{
    `gave` $output `,` $statistics `with` $outputGradient attr-dict `:` functional-type(operands, results)
  }];
}
