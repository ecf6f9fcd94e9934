// RUN: acc-opt %s --split-input-file --propagate-shardings=axis=a --partition=axis=a --simplify \
// RUN:   | FileCheck %s

module attributes {step.mesh = [#step.axis<"a", 3>]} {
  // 8 rows have tile 3, so their 32 elements have tile 12, and the last device masks 4 of them.
  // CHECK-LABEL: @uneven_through_a_reshape(%arg0: tensor<3x4xf32>
  // CHECK: step.reshape %arg0 : tensor<3x4xf32> -> tensor<12xf32>
  // CHECK: step.scalar "position.a"
  // CHECK: %[[MASKED:.*]] = arith.select
  // CHECK: %[[PART:.*]] = step.reduce max %[[MASKED]]
  // CHECK: step.all_reduce max %[[PART]] along "a"
  func.func @uneven_through_a_reshape(%x: tensor<8x4xf32> {step.splits = [#step.split<"a", dim 0, tile 3>]}) -> tensor<f32> {
    %0 = step.reshape %x : tensor<8x4xf32> -> tensor<32xf32>
    %1 = step.reduce max %0 over [0] : tensor<32xf32> -> tensor<f32>
    return %1 : tensor<f32>
  }
}

// -----

module attributes {step.mesh = [#step.axis<"a", 2>]} {
  // CHECK-LABEL: @pending_sums_add_up_first
  // CHECK-NOT: all_reduce
  // CHECK: %[[BOTH:.*]] = arith.addf
  // CHECK-NEXT: step.reduce_scatter sum %[[BOTH]] along "a" : tensor<4xf32> -> tensor<2xf32>
  // CHECK-NEXT: step.all_gather
  func.func @pending_sums_add_up_first(%x: tensor<8x4xf32> {step.splits = [#step.split<"a", dim 0, tile 4>]}) -> tensor<4xf32> {
    %0 = step.reduce sum %x over [0] : tensor<8x4xf32> -> tensor<4xf32>
    %1 = math.exp %x : tensor<8x4xf32>
    %2 = step.reduce sum %1 over [0] : tensor<8x4xf32> -> tensor<4xf32>
    %3 = arith.addf %0, %2 : tensor<4xf32>
    %4 = step.shard %3 as(#step.split<"a", dim 0, tile 2>) : tensor<4xf32>
    return %4 : tensor<4xf32>
  }
}

// -----

module attributes {step.mesh = [#step.axis<"a", 2>]} {
  // CHECK-LABEL: @samples_that_interact
  // CHECK-NEXT: %[[ALL:.*]] = step.all_gather %arg0
  // CHECK-NEXT: step.dot "ab,cb->ac" %arg0, %[[ALL]] : (tensor<4x3xf32>, tensor<8x3xf32>) -> tensor<4x8xf32>
  func.func @samples_that_interact(%x: tensor<8x3xf32> {step.splits = [#step.split<"a", dim 0, tile 4>]}) -> tensor<8x8xf32> {
    %0 = step.dot "ab,cb->ac" %x, %x : (tensor<8x3xf32>, tensor<8x3xf32>) -> tensor<8x8xf32>
    return %0 : tensor<8x8xf32>
  }
}

// -----

module attributes {step.mesh = [#step.axis<"a", 2>]} {
  // CHECK-LABEL: @from_rows_to_columns
  // CHECK-NOT: all_gather
  // CHECK: step.all_to_all {{.*}} along "a" : tensor<2x4x3xf32>
  // CHECK-NOT: all_gather
  func.func @from_rows_to_columns(%x: tensor<8x5xf32> {step.splits = [#step.split<"a", dim 0, tile 4>]})
      -> (tensor<8x5xf32> {step.splits = [#step.split<"a", dim 1, tile 3>]}) {
    return %x : tensor<8x5xf32>
  }
}
