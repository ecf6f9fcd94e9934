// RUN: acc-opt %s --seed-shardings='strategy=fsdp devices=2' --propagate-shardings=axis=fsdp --partition=axis=fsdp | FileCheck %s

// CHECK: step.all_gather {{.*}} tensor<2xf32> -> tensor<4xf32>
// CHECK: step.dot {{.*}} (tensor<4x4xf32>, tensor<4xf32>)
// CHECK: step.all_reduce sum

step.state parameter @w : tensor<4xf32>

func.func @train(%x: tensor<8x4xf32>) -> tensor<f32> {
  %w = step.read @w : tensor<4xf32>
  %y = step.dot "bi,i->b" %x, %w : (tensor<8x4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %loss = step.reduce sum %y over [0] : tensor<8xf32> -> tensor<f32>
  return %loss : tensor<f32>
}
