// RUN: acc-opt %s --split-input-file --seed-shardings='strategy=fsdp devices=2' | FileCheck %s

// A term of the script's own joins the gradient before that is reduced.
// CHECK: %[[SUM:.*]] = arith.addf %arg0, %arg1
// CHECK-NEXT: step.shard %[[SUM]]

step.state parameter @w : tensor<4x4xf32>

func.func @step(%own: tensor<4x4xf32>, %found: tensor<4x4xf32>) {
  %g = step.gradient @w, %found : tensor<4x4xf32>
  %sum = arith.addf %own, %g : tensor<4x4xf32>
  step.write @w, %sum : tensor<4x4xf32>
  return
}

// -----

// Each of two passes keeps only its shard.
// CHECK: %[[FIRST:.*]] = step.shard %arg0
// CHECK-NEXT: %[[SECOND:.*]] = step.shard %arg1
// CHECK-NEXT: arith.addf %[[FIRST]], %[[SECOND]]

step.state parameter @w : tensor<4x4xf32>

func.func @step(%first: tensor<4x4xf32>, %second: tensor<4x4xf32>) {
  %0 = step.gradient @w, %first : tensor<4x4xf32>
  %1 = step.gradient @w, %second : tensor<4x4xf32>
  %sum = arith.addf %0, %1 : tensor<4x4xf32>
  step.write @w, %sum : tensor<4x4xf32>
  return
}
