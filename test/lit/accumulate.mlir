// RUN: acc-opt %s --split-input-file --verify-diagnostics --request-gradients --differentiate --simplify \
// RUN:   --accumulate=count=2 | FileCheck %s

step.state parameter @w : tensor<f32>

// The backward pass needs the total weight, so that gets a loop of its own, which reads no parameter.
// CHECK-LABEL: @weighted_mean(%arg0: tensor<2x4xf32>
// CHECK: step.loop 2 times
// CHECK-NOT: arith.mulf
// CHECK: step.yield
// CHECK: step.loop 2 times
// CHECK: arith.mulf
// CHECK: step.yield
// CHECK-NOT: step.all_reduce
func.func @weighted_mean(%weights: tensor<8xf32>) -> tensor<f32> {
  %w = step.read @w : tensor<f32>
  %0 = step.broadcast %w dims [] : tensor<f32> -> tensor<8xf32>
  %1 = arith.mulf %0, %weights : tensor<8xf32>
  %2 = step.reduce sum %1 over [0] : tensor<8xf32> -> tensor<f32>
  %3 = step.reduce sum %weights over [0] : tensor<8xf32> -> tensor<f32>
  %4 = arith.divf %2, %3 : tensor<f32>
  return %4 : tensor<f32>
}

// -----

step.state parameter @w : tensor<f32>

// CHECK-LABEL: @mean_plus_sum
// CHECK: step.loop 2 times
// CHECK-NOT: step.loop
func.func @mean_plus_sum(%x: tensor<8xf32>) -> tensor<f32> {
  %rows = arith.constant dense<7.0> : tensor<f32>
  %w = step.read @w : tensor<f32>
  %0 = step.broadcast %w dims [] : tensor<f32> -> tensor<8xf32>
  %1 = arith.mulf %0, %x : tensor<8xf32>
  %2 = step.reduce sum %1 over [0] : tensor<8xf32> -> tensor<f32>
  %mean = arith.divf %2, %rows : tensor<f32>
  %3 = math.exp %1 : tensor<8xf32>
  %sum = step.reduce sum %3 over [0] : tensor<8xf32> -> tensor<f32>
  %loss = arith.addf %mean, %sum : tensor<f32>
  return %loss : tensor<f32>
}

// -----

step.state parameter @w : tensor<f32>

func.func @root_of_a_sum(%x: tensor<8xf32>) -> tensor<f32> {
  %w = step.read @w : tensor<f32>
  %0 = step.broadcast %w dims [] : tensor<f32> -> tensor<8xf32>
  %1 = arith.mulf %0, %x : tensor<8xf32>
  %2 = step.reduce sum %1 over [0] : tensor<8xf32> -> tensor<f32>
  // expected-error @+1 {{needs the whole batch before it can go on}}
  %3 = math.sqrt %2 : tensor<f32>
  return %3 : tensor<f32>
}
