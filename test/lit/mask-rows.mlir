// RUN: acc-opt %s --split-input-file --mask-rows --simplify | FileCheck %s

// CHECK-LABEL: @mean_of_real_rows
// CHECK: %[[ROWS:.*]] = step.scalar "valid_rows"
// CHECK: %[[MASKED:.*]] = arith.select %{{.*}}, %arg0
// CHECK: %[[SUM:.*]] = step.reduce sum %[[MASKED]]
// CHECK: %[[COUNT:.*]] = arith.sitofp %[[ROWS]]
// CHECK: arith.divf %[[SUM]], %[[COUNT]]
func.func @mean_of_real_rows(%x: tensor<8xf32>) -> tensor<f32> {
  %0 = step.reduce sum %x over [0] : tensor<8xf32> -> tensor<f32>
  %1 = step.extent %x dim 0 : tensor<8xf32> -> tensor<i64>
  %2 = arith.sitofp %1 : tensor<i64> to tensor<f32>
  %3 = arith.divf %0, %2 : tensor<f32>
  return %3 : tensor<f32>
}

// -----

// CHECK-LABEL: @other_dimensions_need_no_mask
// CHECK-NEXT: step.reduce max %arg0
func.func @other_dimensions_need_no_mask(%x: tensor<8x3xf32>) -> tensor<8xf32> {
  %0 = step.reduce max %x over [1] : tensor<8x3xf32> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// CHECK-LABEL: @ones_sized_after_the_batch
// CHECK: arith.select
func.func @ones_sized_after_the_batch(%x: tensor<8xf32>) -> tensor<f32> {
  %ones = arith.constant dense<1.0> : tensor<8xf32>
  %0 = step.extent %x dim 0 : tensor<8xf32> -> tensor<i64>
  %1 = step.bound %ones dim 0 to %0 : tensor<8xf32>, tensor<i64>
  %2 = step.reduce sum %1 over [0] : tensor<8xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

// CHECK-LABEL: @neighbouring_rows
// CHECK-SAME: step.why_no_short_batch = "shift moves rows within the batch"
func.func @neighbouring_rows(%x: tensor<8xf32>) -> tensor<7xf32> {
  %0 = step.slice %x from [1] by [1] : tensor<8xf32> -> tensor<7xf32> loc("shift")
  return %0 : tensor<7xf32>
}

// -----

// CHECK-LABEL: @empty_rows
// CHECK-NOT: why_no_short_batch
func.func @empty_rows(%x: tensor<8x3xf32>) -> tensor<8x0x1xf32> {
  %0 = step.slice %x from [0, 0] by [1, 1] : tensor<8x3xf32> -> tensor<8x0xf32>
  %1 = step.reshape %0 : tensor<8x0xf32> -> tensor<8x0x1xf32>
  return %1 : tensor<8x0x1xf32>
}
