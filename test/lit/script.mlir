// RUN: acc-opt %s --split-input-file --differentiate --simplify | FileCheck %s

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

// -----

// A pass that is cut at a value: the first part stops there, and the second starts from its result.
// CHECK-LABEL: func.func @script
// CHECK-SAME: (%[[X:.*]]: tensor<4xf32>, %[[SEED:.*]]: tensor<4xf32>)
// CHECK: %[[AT_CUT:.*]] = arith.negf %[[SEED]]
// CHECK: %[[HOOKED:.*]] = math.absf %[[AT_CUT]]
// CHECK: %[[AT_X:.*]] = arith.addf %[[HOOKED]], %[[HOOKED]]
// CHECK: return %[[AT_X]]
func.func @script(%x: tensor<4xf32>, %seed: tensor<4xf32>) -> tensor<4xf32> {
  %v = step.variable %x number 0 : tensor<4xf32>
  %twice = arith.addf %v, %v : tensor<4xf32>
  %cut = step.variable %twice number 1 : tensor<4xf32>
  %y = arith.negf %cut : tensor<4xf32>
  %g:2 = step.backward %y from %seed by %cut, %v
      : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  %hooked = math.absf %g#0 : tensor<4xf32>
  %h = step.backward %cut from %hooked by %v
      : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %h : tensor<4xf32>
}
