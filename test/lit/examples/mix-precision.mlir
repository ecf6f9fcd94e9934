// RUN: acc-opt %s --mix-precision | FileCheck %s

// CHECK-COUNT-2: arith.truncf {{.*}}bf16>
// CHECK: step.dot {{.*}} (tensor<8x4xbf16>, tensor<4x2xbf16>)

step.state parameter @w : tensor<4x2xf32>

func.func @train(%x: tensor<8x4xf32>) -> tensor<8x2xf32> {
  %w = step.read @w : tensor<4x2xf32>
  %y = step.dot "bi,io->bo" %x, %w : (tensor<8x4xf32>, tensor<4x2xf32>) -> tensor<8x2xf32>
  return %y : tensor<8x2xf32>
}
