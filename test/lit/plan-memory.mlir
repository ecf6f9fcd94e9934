// RUN: acc-opt %s --split-input-file --form-views --fuse --schedule --plan-memory | FileCheck %s

step.state parameter @w : tensor<8x8xf32>

// CHECK-LABEL: @update_in_place
// CHECK: step.fusion({{.*}}) {step.addresses = [#step.address<state at 0>]}
func.func @update_in_place(%g: tensor<8x8xf32>) {
  %w = step.read @w : tensor<8x8xf32>
  %0 = arith.subf %w, %g : tensor<8x8xf32>
  step.write @w, %0 : tensor<8x8xf32>
  return
}

// -----

step.state parameter @w : tensor<8x8xf32>

// It would overwrite elements that it has yet to read.
// CHECK-LABEL: @transposed_update_is_not
// CHECK: step.fusion({{.*}}) {step.addresses = [#step.address<arena at 0>]}
func.func @transposed_update_is_not() {
  %w = step.read @w : tensor<8x8xf32>
  %0 = step.transpose %w [1, 0] : tensor<8x8xf32> -> tensor<8x8xf32>
  step.write @w, %0 : tensor<8x8xf32>
  return
}

// -----

// The input, the result, and two temporaries for the three products between them.
// CHECK: step.arena = {bytes = 1024 : i64
// CHECK-LABEL: @dead_values_make_room
!matrix = tensor<1x8x8xf32>
func.func @dead_values_make_room(%x: !matrix) -> !matrix {
  %0 = step.matmul %x, %x : (!matrix, !matrix) -> !matrix
  %1 = step.matmul %0, %x : (!matrix, !matrix) -> !matrix
  %2 = step.matmul %1, %x : (!matrix, !matrix) -> !matrix
  %3 = step.matmul %2, %x : (!matrix, !matrix) -> !matrix
  return %3 : !matrix
}

// -----

// CHECK-LABEL: @a_reduction_spares_what_others_read
// CHECK: step.all_reduce {{.*}} "dp" {step.addresses = [#step.address<arena at [[FIRST:[0-9]+]]>]}
// CHECK-NOT: step.all_reduce {{.*}} "cp" {step.addresses = [#step.address<arena at [[FIRST]]>]}
!row = tensor<64xf32>
module attributes {step.mesh = [#step.axis<"dp", 2>, #step.axis<"cp", 2>]} {
  func.func @a_reduction_spares_what_others_read(%x: !row) -> !row {
    %0 = math.sin %x : !row
    %1 = step.all_reduce sum %0 along "dp" : !row -> !row
    %2 = step.all_reduce sum %1 along "cp" : !row -> !row
    %3 = step.all_reduce max %1 along "cp" : !row -> !row
    %4 = arith.addf %2, %3 : !row
    return %4 : !row
  }
}
