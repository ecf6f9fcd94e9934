// RUN: acc-opt %s --fuse | FileCheck %s

// CHECK: step.fusion
// CHECK-NOT: step.fusion
// CHECK: step.reduce

func.func @step(%x: tensor<8x64xf32>) -> tensor<8xf32> {
  %y = math.exp %x : tensor<8x64xf32>
  %sums = step.reduce sum %y over [1] : tensor<8x64xf32> -> tensor<8xf32>
  return %sums : tensor<8xf32>
}
