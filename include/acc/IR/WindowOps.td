// Ops that slide a window over their input.

include "acc/IR/Base.td"

def ConvolutionOp : Step_Op<"convolution", [Pure, HasStablehlo, HasGradient, HasFactors, HasCost, IsLibraryCall,
                                            AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "One of a convolution's three tensors, from the other two";
  let description = [{
    The input is [batch, channels, space...], the filter [features, channels / groups, window...]
    and the output [batch, features, space...]. The operands are the two that are not `computed`,
    in that order. Computing the input or the filter gives its gradient, or a transposed
    convolution; so the gradient of each form is the other two. `padding` is on both sides.

    With `channels_last`, dimension 1 of each of the three tensors comes last instead.

    ```mlir
    %y = step.convolution output of %x, %w {strides = array<i64: 2>, dilations = array<i64: 1>,
        padding = array<i64: 1>, groups = 1} : (tensor<8x3x32xf32>, tensor<16x3x3xf32>) -> tensor<8x16x16xf32>
    ```
  }];
  let arguments = (ins Step_ConvolutionPart:$computed, Step_Floats:$lhs, Step_Floats:$rhs,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                       DenseI64ArrayAttr:$padding, I64Attr:$groups, UnitAttr:$channels_last);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$computed `of` $lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The input, filter and output, whichever of them are operands.
    ::llvm::SmallVector<::mlir::Value, 3> getParts();
    /// Dimension i of a part is dimension `getOrder()[i]` of its form with the channels second.
    Dims getOrder();
    /// A part's sizes with the channels second, wherever they lie.
    Shape getSizes(ConvolutionPart part);
  }];
}

class Step_PoolOp<string mnemonic> : Step_Op<mnemonic,
    [Pure, HasGradient, HasFactors, HasDecomposition, AllElementTypesMatch<["input", "result"]>]> {
  let arguments = (ins Step_Numbers:$input, DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations, DenseI64ArrayAttr:$padding);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def SumPoolOp : Step_PoolOp<"sum_pool"> {
  let summary = "The sum of each window";
  let description = [{
    The attributes have an entry for every dimension. Along one, tap t of window i reads element
    `i * stride + t * dilation - padding`, or nothing if that lies outside the input.
  }];
  let results = (outs Step_Numbers:$result);
}

def MaxPoolOp : Step_PoolOp<"max_pool"> {
  let summary = "The largest element of each window, with windows as for `step.sum_pool`";
  let description = [{
    `choice` numbers the tap that won, in row-major order: the last NaN, or else the first of the
    largest. That tap alone gets the gradient. Its type must hold every tap's number exactly.

    ```mlir
    %y, %choice = step.max_pool %x {window = array<i64: 1, 3>, strides = array<i64: 1, 2>,
        dilations = array<i64: 1, 1>, padding = array<i64: 0, 1>}
        : (tensor<4x8xf32>) -> (tensor<4x4xf32>, tensor<4x4xbf16>)
    ```
  }];
  let results = (outs Step_Numbers:$result, Step_Floats:$choice);
}
