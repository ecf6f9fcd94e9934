// RUN: acc-opt %s --split-input-file --simplify | FileCheck %s

// CHECK-LABEL: @batch_stays_a_dimension
// CHECK-NEXT: step.dot "abc,dc->abd" %arg0, %arg1
// CHECK-NEXT: math.tanh {{.*}} tensor<4x8x5xf32>
// CHECK-NEXT: return
func.func @batch_stays_a_dimension(%x: tensor<4x8x3xf32>, %w: tensor<5x3xf32>) -> tensor<4x8x5xf32> {
  %0 = step.reshape %x : tensor<4x8x3xf32> -> tensor<32x3xf32>
  %1 = step.transpose %w [1, 0] : tensor<5x3xf32> -> tensor<3x5xf32>
  %2 = step.dot "ik,kj->ij" %0, %1 : (tensor<32x3xf32>, tensor<3x5xf32>) -> tensor<32x5xf32>
  %3 = math.tanh %2 : tensor<32x5xf32>
  %4 = step.reshape %3 : tensor<32x5xf32> -> tensor<4x8x5xf32>
  return %4 : tensor<4x8x5xf32>
}

// -----

// CHECK-LABEL: @gather_of_positions_is_a_slice
// CHECK-NEXT: step.slice %arg0 from [0, 0] by [1, 1] : tensor<64x4xf32> -> tensor<8x4xf32>
// CHECK-NEXT: return
func.func @gather_of_positions_is_a_slice(%table: tensor<64x4xf32>) -> tensor<8x4xf32> {
  %zero = arith.constant dense<0> : tensor<8xi64>
  %size = arith.constant dense<64> : tensor<8xi64>
  %0 = step.iota dim 0 : tensor<8xi64>
  %1 = arith.cmpi slt, %0, %zero : tensor<8xi64>
  %2 = arith.addi %0, %size : tensor<8xi64>
  %3 = arith.select %1, %2, %0 : tensor<8xi1>, tensor<8xi64>
  %4 = step.broadcast %3 dims [0] : tensor<8xi64> -> tensor<8x4xi64>
  %5 = step.gather %table[%4] dims [-1, 1] : (tensor<64x4xf32>, tensor<8x4xi64>) -> tensor<8x4xf32>
  return %5 : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: @tied_gradient_scatters_in_place
// CHECK-NEXT: %[[DENSE:.*]] = math.exp
// CHECK-NEXT: step.scatter %arg1 into %[[DENSE]][%arg2]
// CHECK-NEXT: return
func.func @tied_gradient_scatters_in_place(%head: tensor<9xf32>, %g: tensor<4xf32>, %ids: tensor<4xi64>) -> tensor<9xf32> {
  %zero = arith.constant dense<0.0> : tensor<9xf32>
  %dense = math.exp %head : tensor<9xf32>
  %0 = step.scatter %g into %zero[%ids] dims [-1] : (tensor<9xf32>, tensor<4xf32>, tensor<4xi64>) -> tensor<9xf32>
  %1 = arith.addf %dense, %0 : tensor<9xf32>
  return %1 : tensor<9xf32>
}

// -----

// PyTorch's older exporter flattens mask[rows, columns]. A gather would tie the rows together.
// CHECK-LABEL: @flattened_indexing
// CHECK-NEXT: return %arg0
func.func @flattened_indexing(%mask: tensor<4x8xi1>) -> tensor<4x8xi1> {
  %width = arith.constant dense<8> : tensor<4x8xi64>
  %row = step.iota dim 0 : tensor<4x8xi64>
  %column = step.iota dim 1 : tensor<4x8xi64>
  %0 = arith.muli %row, %width : tensor<4x8xi64>
  %1 = arith.addi %column, %0 : tensor<4x8xi64>
  %2 = step.reshape %mask : tensor<4x8xi1> -> tensor<32xi1>
  %3 = step.gather %2[%1] dims [-1] : (tensor<32xi1>, tensor<4x8xi64>) -> tensor<4x8xi1>
  return %3 : tensor<4x8xi1>
}

// -----

// CHECK-LABEL: @masked_transpose_is_no_copy
// CHECK-NEXT: %[[MASKED:.*]] = step.mask %arg0 dim 0 from %arg2 fill 0.0
// CHECK-NEXT: step.dot "ab,ac->bc" %[[MASKED]], %arg1
// CHECK-NEXT: return
func.func @masked_transpose_is_no_copy(%g: tensor<8x5xf32>, %x: tensor<8x3xf32>, %rows: tensor<i64>) -> tensor<5x3xf32> {
  %0 = step.transpose %g [1, 0] : tensor<8x5xf32> -> tensor<5x8xf32>
  %1 = step.mask %0 dim 1 from %rows fill 0.0 : tensor<5x8xf32>, tensor<i64>
  %2 = step.dot "ik,kj->ij" %1, %x : (tensor<5x8xf32>, tensor<8x3xf32>) -> tensor<5x3xf32>
  return %2 : tensor<5x3xf32>
}
