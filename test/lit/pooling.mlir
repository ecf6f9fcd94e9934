// RUN: acc-opt %s --split-input-file --verify-diagnostics --request-gradients --differentiate --decompose --simplify \
// RUN:   | FileCheck %s

step.state parameter @x : tensor<7xf32>

// Two windows of 3, 2 apart, can hold an element: the gradient reads both, and their choices.
// CHECK-LABEL: @the_gradient_gathers
// CHECK-DAG: dense<[0, 0, 1, 1, 2, 2, 3]> : tensor<7xi32>
// CHECK-DAG: dense<[0, 1, 0, 2, 0, 3, 0]> : tensor<7xi32>
// CHECK-COUNT-3: step.slice
// CHECK-COUNT-4: step.gather
// CHECK-NOT: step.gather
// CHECK-NOT: step.scatter
func.func @the_gradient_gathers(%weights: tensor<4xf32>) -> tensor<f32> {
  %x = step.read @x : tensor<7xf32>
  %0:2 = step.max_pool %x {window = array<i64: 3>, strides = array<i64: 2>, dilations = array<i64: 1>, padding = array<i64: 1>} : (tensor<7xf32>) -> (tensor<4xf32>, tensor<4xbf16>)
  %1 = arith.mulf %0#0, %weights : tensor<4xf32>
  %2 = step.reduce sum %1 over [0] : tensor<4xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

func.func @too_many_taps_for_the_choice(%x: tensor<300xf32>) {
  // expected-error @+1 {{needs a type of choice that can number every tap}}
  %0:2 = step.max_pool %x {window = array<i64: 300>, strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>} : (tensor<300xf32>) -> (tensor<1xf32>, tensor<1xbf16>)
  return
}

// -----

func.func @no_stride(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs positive sizes, strides and dilations}}
  %0 = step.sum_pool %x {window = array<i64: 2>, strides = array<i64: 0>, dilations = array<i64: 1>, padding = array<i64: 0>} : (tensor<4xf32>) -> tensor<3xf32>
  return
}
