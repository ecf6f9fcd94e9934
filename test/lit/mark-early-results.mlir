// RUN: acc-opt %s --split-input-file --mark-early-results | FileCheck %s

// CHECK: func.func @step() -> ({{.*}}"loss"{{.*}}"slope"{{.*}}step.early_results = 1
// CHECK: %[[LOSS:.*]] = step.reduce
// CHECK: %[[SLOPE:.*]] = step.backward
// CHECK: return %[[LOSS]], %[[SLOPE]]

step.state parameter @w : tensor<4xf32>

func.func @step() -> (tensor<4xf32> {step.name = "slope"}, tensor<f32> {step.name = "loss"}) {
  %w = step.read @w : tensor<4xf32>
  %v = step.variable %w number 0 : tensor<4xf32>
  %loss = step.reduce sum %v over [0] : tensor<4xf32> -> tensor<f32>
  %one = arith.constant dense<1.0> : tensor<f32>
  %g = step.backward %loss from %one by %v : (tensor<f32>, tensor<f32>, tensor<4xf32>) -> tensor<4xf32>
  return %g, %loss : tensor<4xf32>, tensor<f32>
}

// -----

// A fault that is known only after the backward pass holds the loss back.
// CHECK: func.func @step() -> ({{.*}}"fault: index"{{.*}}"loss"
// CHECK-NOT: step.early_results

step.state parameter @w : tensor<f32>

func.func @step() -> (tensor<f32> {step.name = "fault: index"}, tensor<f32> {step.name = "loss"}) {
  %w = step.read @w : tensor<f32>
  %v = step.variable %w number 0 : tensor<f32>
  %loss = arith.mulf %v, %v : tensor<f32>
  %one = arith.constant dense<1.0> : tensor<f32>
  %g = step.backward %loss from %one by %v : (tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %g, %loss : tensor<f32>, tensor<f32>
}
