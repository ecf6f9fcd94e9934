// RUN: acc-opt %s --unpack-weights --simplify | FileCheck %s

// CHECK: step.state parameter @packed : tensor<4x2x6xf32> {step.saved_shape = array<i64: 4, 12>}
// CHECK-COUNT-2: step.dot {{.*}} -> tensor<8x6xf32>

step.state parameter @packed : tensor<4x12xf32>

func.func @forward(%x: tensor<8x4xf32>) -> tensor<8x6xf32> {
  %w = step.read @packed : tensor<4x12xf32>
  %both = step.dot "bi,io->bo" %x, %w : (tensor<8x4xf32>, tensor<4x12xf32>) -> tensor<8x12xf32>
  %gate = step.slice %both from [0, 0] by [1, 1] : tensor<8x12xf32> -> tensor<8x6xf32>
  %value = step.slice %both from [0, 6] by [1, 1] : tensor<8x12xf32> -> tensor<8x6xf32>
  %y = arith.mulf %gate, %value : tensor<8x6xf32>
  return %y : tensor<8x6xf32>
}
