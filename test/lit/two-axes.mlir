// Axes compose by partitioning along one after the other.
// RUN: acc-opt %s --propagate-shardings=axis=a --partition=axis=a \
// RUN:   --propagate-shardings=axis=b --partition=axis=b --simplify | FileCheck %s

module attributes {step.mesh = [#step.axis<"a", 2>, #step.axis<"b", 2>]} {
  // CHECK-LABEL: @replicate(%arg0: tensor<4x4xf32>
  // CHECK: step.all_gather %arg0 along "a" : tensor<4x4xf32> -> tensor<8x4xf32>
  // CHECK: step.all_gather %{{.*}} along "b" : tensor<4x8xf32> -> tensor<8x8xf32>
  // CHECK: return %{{.*}} : tensor<8x8xf32>
  func.func @replicate(%x: tensor<8x8xf32> {step.splits = [#step.split<"a", dim 0, tile 4>,
                                                           #step.split<"b", dim 1, tile 4>]}) -> tensor<8x8xf32> {
    return %x : tensor<8x8xf32>
  }
}
