// RUN: acc-opt %s --seed-shardings='strategy=fsdp devices=2' --propagate-shardings=axis=fsdp | FileCheck %s

// CHECK: step.dot {{.*}}#step.whole<"fsdp">
// CHECK: step.reduce {{.*}}#step.pending<"fsdp", sum>

step.state parameter @w : tensor<4xf32>

func.func @train(%x: tensor<8x4xf32>) -> tensor<f32> {
  %w = step.read @w : tensor<4xf32>
  %y = step.dot "bi,i->b" %x, %w : (tensor<8x4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %loss = step.reduce sum %y over [0] : tensor<8xf32> -> tensor<f32>
  return %loss : tensor<f32>
}
