// RUN: acc-opt %s --split-input-file --rebatch=rows=5 --verify-diagnostics=only-expected | FileCheck %s

// The batch and the heads have the same size; only the batch changes.
// CHECK-LABEL: @forward(%arg0: tensor<5x8xf32>) -> tensor<4x10xf32>
// CHECK: step.reshape %arg0 : tensor<5x8xf32> -> tensor<10x4xf32>
func.func @forward(%x: tensor<2x8xf32>) -> tensor<4x4xf32> {
  %heads = step.reshape %x : tensor<2x8xf32> -> tensor<4x4xf32>
  %y = step.transpose %heads [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

// One iota serves as the row's number and as the column's.
// CHECK-LABEL: @forward(%arg0: tensor<5x3xi64>)
// CHECK-DAG: step.iota dim 0 : tensor<5xi64>
// CHECK-DAG: step.iota dim 0 : tensor<3xi64>
func.func @forward(%x: tensor<3x3xi64>) -> tensor<3x3xi64> {
  %range = step.iota dim 0 : tensor<3xi64>
  %rows = step.broadcast %range dims [0] : tensor<3xi64> -> tensor<3x3xi64>
  %columns = step.broadcast %range dims [1] : tensor<3xi64> -> tensor<3x3xi64>
  %sum = arith.addi %x, %rows : tensor<3x3xi64>
  %y = arith.addi %sum, %columns : tensor<3x3xi64>
  return %y : tensor<3x3xi64>
}

// -----

// From one row: the batch stays out of the dimension that softmax works along.
// CHECK-LABEL: @forward(%arg0: tensor<5x8xf32>) -> tensor<10x4xf32>
func.func @forward(%x: tensor<1x8xf32>) -> tensor<2x4xf32> {
  %heads = step.reshape %x : tensor<1x8xf32> -> tensor<2x4xf32>
  %y = step.softmax %heads dim 1 : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

func.func @forward(%x: tensor<3xf32>) -> tensor<3xf32> {
  %weights = arith.constant dense<[1.0, 2.0, 4.0]> : tensor<3xf32>
  // expected-error @+1 {{uses a constant that differs from row to row}}
  %y = arith.mulf %x, %weights : tensor<3xf32>
  return %y : tensor<3xf32>
}

// -----

func.func @forward(%x: tensor<4xf32>) -> tensor<2x2xf32> {
  // expected-error @+1 {{splits the batch among dimensions}}
  %y = step.reshape %x : tensor<4xf32> -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
