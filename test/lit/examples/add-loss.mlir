// RUN: acc-opt %s --add-loss=loss=mse | FileCheck %s

// CHECK: func.func @train({{.*}}step.name = "labels"{{.*}}) -> (tensor<f32> {step.name = "loss"})
// CHECK: arith.subf
// CHECK: step.reduce sum

func.func @forward(%x: tensor<8xf32> {step.name = "x"}) -> (tensor<8xf32> {step.name = "y"}) {
  %y = math.tanh %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
