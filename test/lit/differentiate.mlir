// RUN: acc-opt %s --split-input-file --verify-diagnostics --request-gradients --differentiate --simplify | FileCheck %s

step.state parameter @w : tensor<3x5xf32>
step.state frozen @frozen : tensor<3x5xf32>
step.state parameter @unused : tensor<2xf32>

// CHECK-LABEL: @only_what_is_trained_and_used
// CHECK: %[[G:.*]] = step.dot "ab,ac->bc" %arg0
// CHECK-NEXT: step.gradient @w, %[[G]]
// CHECK-NEXT: return
func.func @only_what_is_trained_and_used(%x: tensor<8x3xf32>) -> tensor<f32> {
  %w = step.read @w : tensor<3x5xf32>
  %frozen = step.read @frozen : tensor<3x5xf32>
  %0 = arith.addf %w, %frozen : tensor<3x5xf32>
  %1 = step.dot "ik,kj->ij" %x, %0 : (tensor<8x3xf32>, tensor<3x5xf32>) -> tensor<8x5xf32>
  %2 = step.reduce sum %1 over [0, 1] : tensor<8x5xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

step.state parameter @w : tensor<f32>
func.func @every_missing_rule_is_listed() -> tensor<f32> {
  %w = step.read @w : tensor<f32>
  // expected-error @+1 {{math.cbrt has no gradient rule}}
  %0 = math.cbrt %w : tensor<f32>
  // expected-error @+1 {{math.acos has no gradient rule}}
  %1 = math.acos %0 : tensor<f32>
  return %1 : tensor<f32>
}

// -----

step.state parameter @w : tensor<f32>
// expected-error @+1 {{the loss depends on no trainable parameter}}
func.func @detached() -> tensor<f32> {
  %w = step.read @w : tensor<f32>
  %0 = step.stop_gradient %w : tensor<f32>
  return %0 : tensor<f32>
}
