// RUN: acc-opt %s --accumulate=count=2 --simplify | FileCheck %s

// CHECK: func.func @train(%arg0: tensor<2x4xf32>)
// CHECK: step.loop 2 times
// CHECK: step.reduce sum {{.*}} tensor<4xf32> -> tensor<f32>
// CHECK: arith.addf

func.func @train(%x: tensor<8xf32>) -> tensor<f32> {
  %y = math.exp %x : tensor<8xf32>
  %loss = step.reduce sum %y over [0] : tensor<8xf32> -> tensor<f32>
  return %loss : tensor<f32>
}
