// State, run-time scalars, and the markers that passes leave for each other.

include "acc/IR/Base.td"

def StateOp : Step_Op<"state", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A tensor that lives from step to step";
  let description = [{
    `type` is the whole tensor's; `splits` say which part of it a device keeps. Without `init`, a
    moment starts at zero and other state takes the weight of the same name. A moment names its
    parameter in `owner`. Constants and moments are not saved with the model; a tied tensor is
    saved under its `aliases` too.

    ```mlir
    step.state parameter @weight : tensor<8x4xf32> {init = #step.normal<0.02>}
    ```
  }];
  let arguments = (ins Step_StateKind:$kind, SymbolNameAttr:$sym_name, TypeAttrOf<Step_Tensor>:$type,
                       OptionalAttr<AnyAttrOf<[ElementsAttr, Step_NormalAttr]>>:$init,
                       OptionalAttr<FlatSymbolRefAttr>:$owner,
                       OptionalAttr<TypedArrayAttrBase<Step_SplitAttr, "splits">>:$splits,
                       OptionalAttr<StrArrayAttr>:$aliases);
  let builders = [OpBuilder<(ins "::acc::StateKind":$kind, "::llvm::StringRef":$name, "::mlir::Type":$type), [{
    build($_builder, $_state, kind, name, ::llvm::cast<::mlir::RankedTensorType>(type), {}, {}, {}, {});
  }]>];
  let assemblyFormat = "$kind $sym_name `:` $type attr-dict";
  let hasVerifier = 1;
}

def ReadOp : Step_Op<"read", [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A state's value at the start of the function";
  let arguments = (ins FlatSymbolRefAttr:$state);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$state attr-dict `:` type($result)";
}

def WriteOp : Step_Op<"write", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A state's value once the function returns";
  let arguments = (ins FlatSymbolRefAttr:$state, Step_Tensor:$value);
  let assemblyFormat = "$state `,` $value attr-dict `:` type($value)";
}

def ScalarOp : Step_Op<"scalar", [Pure]> {
  let summary = "A number that the runtime supplies at every step, such as `lr`";
  let arguments = (ins StrAttr:$name);
  let results = (outs 0DTensorOf<[I64, F32, F64]>:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def GradientOp : Step_Op<"gradient", [HasFactors, AllTypesMatch<["input", "result"]>]> {
  let summary = "Marks a value as a parameter's complete gradient";
  let arguments = (ins FlatSymbolRefAttr:$state, Step_Floats:$input);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$state `,` $input attr-dict `:` type($input)";
}

def VariableOp : Step_Op<"variable", [Pure, HasGradient, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, as a value that `step.backward` can differentiate by";
  let description = [{ `number` keeps two variables apart when they have one input. }];
  let arguments = (ins Step_Floats:$input, I64Attr:$number);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input `number` $number attr-dict `:` type($input)";
}

def BackwardOp : Step_Op<"backward", [Pure, AttrSizedOperandSegments]> {
  let summary = "Gradients, as values that the function can go on with";
  let description = [{
    Each seed is the gradient of its output. They go back as far as the variables, and stop there,
    so a backward pass can be cut at any values: the results of one op are the seeds of the next.
    With `for_optimizer`, the results are unused: `add-optimizer` will take the marked gradients.
  }];
  let arguments = (ins Variadic<Step_Floats>:$outputs, Variadic<Step_Floats>:$seeds,
                       Variadic<Step_Floats>:$variables, UnitAttr:$for_optimizer);
  let results = (outs Variadic<Step_Floats>:$gradients);
  let assemblyFormat = [{
    $outputs `from` $seeds `by` $variables attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def FullPrecisionOp : Step_Op<"full_precision",
    [Pure, Elementwise, HasGradient, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, as an operand of products that `mix-precision` must leave alone";
  let arguments = (ins Step_Floats:$input);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def SeedOp : Step_Op<"seed", [Pure, Elementwise, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, as the start of a backward pass: what depends on it is a gradient";
  let arguments = (ins Step_Floats:$input);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def StopGradientOp : Step_Op<"stop_gradient",
    [Pure, Elementwise, HasGradient, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, as a constant to differentiation";
  let arguments = (ins Step_Tensor:$input);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def PerMicroBatchOp : Step_Op<"per_micro_batch",
    [Pure, HasGradient, HasFactors, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, except that a sum over the batch stays that of one micro-batch";
  let description = [{
    BatchNorm wraps its statistics in it, and again where they spread back over the batch, which is
    where its gradient sums. Without it, an op that mixes samples refuses to be split.
  }];
  let arguments = (ins Step_Floats:$input);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def ExtentOp : Step_Op<"extent", [Pure]> {
  let summary = "The number of real entries along a dimension";
  let description = [{
    It is the dimension's size, except along the batch, where a short last batch makes it smaller.
  }];
  let arguments = (ins Step_Tensor:$input, I64Attr:$dim);
  let results = (outs Step_Count:$result);
  let assemblyFormat = "$input `dim` $dim attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def BoundOp : Step_Op<"bound", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, of which only `extent` entries along a dimension are real";
  let description = [{
    It ties a tensor that was sized after the batch, as `ones_like` is, to the batch.
  }];
  let arguments = (ins Step_Tensor:$input, I64Attr:$dim, Step_Count:$extent);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input `dim` $dim `to` $extent attr-dict `:` type($input) `,` type($extent)";
  let hasVerifier = 1;
}

def MaskOp : Step_Op<"mask", [Pure, HasGradient, HasFactors, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, except for its padding: the entries from `extent` on along a dimension";
  let description = [{
    The padding becomes `fill`, and its gradient zero. Without `fill` only the gradient is masked.

    ```mlir
    %scores = step.mask %padded dim 1 from %keys fill 0.0 : tensor<8x64xf32>, tensor<i64>
    ```
  }];
  let arguments = (ins Step_Floats:$input, I64Attr:$dim, Step_Count:$extent, OptionalAttr<F64Attr>:$fill);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input `dim` $dim `from` $extent (`fill` $fill^)? attr-dict `:` type($input) `,` type($extent)";
  let hasVerifier = 1;
  let hasFolder = 1;
}
