// RUN: acc-opt %s --decompose-products=declined=convolution/output/3,matmul/float32 | FileCheck %s

// CHECK: step.gather {{.*}} -> tensor<8x1x3x3x16xf32>
// CHECK: step.dot
// CHECK: step.convolution filter
// CHECK: step.reduce sum {{.*}} over [3] : tensor<1x4x6x5xf32>
// CHECK: step.matmul {{.*}}bf16
func.func @main(%x: tensor<8x3x32xf32>, %w: tensor<16x3x3xf32>, %a: tensor<1x4x5xf32>,
                %b: tensor<1x5x6xf32>, %c: tensor<1x4x4xbf16>)
    -> (tensor<16x3x3xf32>, tensor<1x4x6xf32>, tensor<1x4x4xbf16>) {
  %y = step.convolution output of %x, %w {strides = array<i64: 2>, dilations = array<i64: 1>,
      padding = array<i64: 1>, groups = 1} : (tensor<8x3x32xf32>, tensor<16x3x3xf32>) -> tensor<8x16x16xf32>
  %0 = step.convolution filter of %x, %y {strides = array<i64: 2>, dilations = array<i64: 1>,
      padding = array<i64: 1>, groups = 1} : (tensor<8x3x32xf32>, tensor<8x16x16xf32>) -> tensor<16x3x3xf32>
  %1 = step.matmul %a, %b : (tensor<1x4x5xf32>, tensor<1x5x6xf32>) -> tensor<1x4x6xf32>
  %2 = step.matmul %c, %c : (tensor<1x4x4xbf16>, tensor<1x4x4xbf16>) -> tensor<1x4x4xbf16>
  return %0, %1, %2 : tensor<16x3x3xf32>, tensor<1x4x6xf32>, tensor<1x4x4xbf16>
}
