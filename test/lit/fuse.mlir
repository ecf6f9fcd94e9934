// RUN: acc-opt %s --split-input-file --decompose --simplify --lower-products --simplify \
// RUN:   --split-reductions --form-views --fuse | FileCheck %s

// CHECK-LABEL: @residual_and_norm_share_a_kernel
// CHECK-NEXT: step.fusion(%arg0, %arg1) {columns = 64 : i64}
// CHECK-NOT: step.fusion
func.func @residual_and_norm_share_a_kernel(%x: tensor<8x64xf32>, %y: tensor<8x64xf32>) -> (tensor<8x64xf32>, tensor<8x64xf32>) {
  %0 = arith.addf %x, %y : tensor<8x64xf32>
  %1:2 = step.normalize centered %0 epsilon 1.0e-5 : tensor<8x64xf32>, tensor<8xf32>
  return %0, %1#0 : tensor<8x64xf32>, tensor<8x64xf32>
}

// -----

// CHECK-LABEL: @transposes_and_slices_are_strides
// CHECK-NOT: step.fusion
// CHECK: step.view %arg0 offset 4 strides [{{[0-9]+}}, 1, 12]
// CHECK-NOT: step.fusion
// CHECK: step.matmul
// CHECK-NOT: step.fusion
func.func @transposes_and_slices_are_strides(%packed: tensor<8x12xf32>, %g: tensor<8x5xf32>) -> tensor<4x5xf32> {
  %0 = step.slice %packed from [0, 4] by [1, 1] : tensor<8x12xf32> -> tensor<8x4xf32>
  %1 = step.dot "bi,bj->ij" %0, %g : (tensor<8x4xf32>, tensor<8x5xf32>) -> tensor<4x5xf32>
  return %1 : tensor<4x5xf32>
}

// -----

// CHECK-LABEL: @vocabulary_is_padded_for_tensor_cores
// CHECK: step.matmul {{.*}} -> tensor<1x8x50304xbf16>
func.func @vocabulary_is_padded_for_tensor_cores(%x: tensor<8x64xbf16>, %w: tensor<50257x64xbf16>) -> tensor<8x50257xbf16> {
  %0 = step.dot "be,ve->bv" %x, %w : (tensor<8x64xbf16>, tensor<50257x64xbf16>) -> tensor<8x50257xbf16>
  return %0 : tensor<8x50257xbf16>
}

// -----

// CHECK-LABEL: @long_columns_reduce_in_stages
// CHECK: step.fusion(%arg0) {chunk = 32 : i64, columns = 16 : i64} : (tensor<1024x16xf32>) -> tensor<32x16xf32>
// CHECK: step.fusion
func.func @long_columns_reduce_in_stages(%x: tensor<1024x16xf32>) -> tensor<16xf32> {
  %0 = step.reduce sum %x over [0] : tensor<1024x16xf32> -> tensor<16xf32>
  return %0 : tensor<16xf32>
}
