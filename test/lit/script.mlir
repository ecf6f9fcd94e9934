// RUN: acc-opt %s --differentiate --simplify | FileCheck %s

// A script differentiates where it likes, and goes on with the gradient: here w - d(sum w*w)/dw.

step.state parameter @w : tensor<4xf32>

// CHECK-LABEL: func.func @script
// CHECK-NOT: step.variable
// CHECK: %[[W:.*]] = step.read @w
// CHECK: %[[TWICE:.*]] = arith.addf %[[W]], %[[W]]
// CHECK: %[[GRADIENT:.*]] = step.gradient @w, %[[TWICE]]
// CHECK-NOT: step.backward
// CHECK: %[[NEXT:.*]] = arith.subf %[[W]], %[[GRADIENT]]
// CHECK: step.write @w, %[[NEXT]]
func.func @script() {
  %w = step.read @w : tensor<4xf32>
  %v = step.variable %w number 0 : tensor<4xf32>
  %squares = arith.mulf %v, %v : tensor<4xf32>
  %loss = step.reduce sum %squares over [0] : tensor<4xf32> -> tensor<f32>
  %one = arith.constant dense<1.0> : tensor<f32>
  %g = step.backward %loss from %one by %v : (tensor<f32>, tensor<f32>, tensor<4xf32>) -> tensor<4xf32>
  %next = arith.subf %w, %g : tensor<4xf32>
  step.write @w, %next : tensor<4xf32>
  return
}
