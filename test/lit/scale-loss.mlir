// RUN: acc-opt %s --scale-loss | FileCheck %s

// The gradient is unscaled, and a call that overflows keeps the old weight.
// CHECK: step.state moment @"step:loss_scale"
// CHECK: func.func @step() -> ({{.*}}"loss_scale"{{.*}}"skipped"
// CHECK: %[[W:.*]] = step.read @w
// CHECK: %[[SCALED:.*]] = step.backward
// CHECK: %[[G:.*]] = arith.mulf %[[SCALED]]
// CHECK: %[[NEXT:.*]] = arith.subf %[[W]], %[[G]]
// CHECK: %[[KEPT:.*]] = arith.select %{{.*}}, %[[W]], %[[NEXT]]
// CHECK: step.write @w, %[[KEPT]]
// CHECK: step.write @"step:loss_scale"

step.state parameter @w : tensor<4xf32>

func.func @step() {
  %w = step.read @w : tensor<4xf32>
  %v = step.variable %w number 0 : tensor<4xf32>
  %loss = step.reduce sum %v over [0] : tensor<4xf32> -> tensor<f32>
  %one = arith.constant dense<1.0> : tensor<f32>
  %g = step.backward %loss from %one by %v : (tensor<f32>, tensor<f32>, tensor<4xf32>) -> tensor<4xf32>
  %next = arith.subf %w, %g : tensor<4xf32>
  step.write @w, %next : tensor<4xf32>
  return
}
