// RUN: acc-opt %s --differentiate --simplify | FileCheck %s

// CHECK: %[[SLOPE:.*]] = math.cos %arg0
// CHECK: return %[[SLOPE]]

func.func @step(%x: tensor<4xf32>) -> tensor<4xf32> {
  %v = step.variable %x number 0 : tensor<4xf32>
  %y = math.sin %v : tensor<4xf32>
  %loss = step.reduce sum %y over [0] : tensor<4xf32> -> tensor<f32>
  %one = arith.constant dense<1.0> : tensor<f32>
  %g = step.backward %loss from %one by %v : (tensor<f32>, tensor<f32>, tensor<4xf32>) -> tensor<4xf32>
  return %g : tensor<4xf32>
}
