// RUN: acc-opt %s --request-gradients | FileCheck %s

// CHECK: %[[W:.*]] = step.variable
// CHECK: %[[LOSS:.*]] = step.dot "i,i->" %arg0, %[[W]]
// CHECK: step.backward %[[LOSS]] from %{{.*}} by %[[W]] {for_optimizer}

step.state parameter @w : tensor<4xf32>

func.func @train(%x: tensor<4xf32>) -> tensor<f32> {
  %w = step.read @w : tensor<4xf32>
  %loss = step.dot "i,i->" %x, %w : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return %loss : tensor<f32>
}
