// Ops that slide a window over their input.

include "acc/IR/Base.td"

def ConvolutionOp : Step_Op<"convolution", [Pure, HasGradient, HasFactors, HasCost, IsLibraryCall,
                                            AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "One of a convolution's three tensors, from the other two";
  let description = [{
    The input is [batch, channels, space...], the filter [features, channels / groups, window...]
    and the output [batch, features, space...]. The operands are the two that are not `computed`,
    in that order. Computing the input or the filter gives its gradient, or a transposed
    convolution; so the gradient of each form is the other two. `padding` is on both sides.

    ```mlir
    %y = step.convolution output of %x, %w {strides = array<i64: 2>, dilations = array<i64: 1>,
        padding = array<i64: 1>, groups = 1} : (tensor<8x3x32xf32>, tensor<16x3x3xf32>) -> tensor<8x16x16xf32>
    ```
  }];
  let arguments = (ins Step_ConvolutionPart:$computed, Step_Floats:$lhs, Step_Floats:$rhs,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                       DenseI64ArrayAttr:$padding, I64Attr:$groups);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$computed `of` $lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The input, filter and output, whichever of them are operands.
    ::llvm::SmallVector<::mlir::Value, 3> getParts();
  }];
}
