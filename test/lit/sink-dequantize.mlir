// RUN: acc-opt %s --sink-dequantize | FileCheck %s

// CHECK: %[[MOVED:.*]] = step.transpose {{.*}} -> tensor<4x8xf8E4M3FN>
// CHECK: step.dequantize %[[MOVED]] by %arg1

func.func @step(%x: tensor<8x4xf8E4M3FN>, %scale: tensor<f32>) -> tensor<4x8xbf16> {
  %wide = step.dequantize %x by %scale : (tensor<8x4xf8E4M3FN>, tensor<f32>) -> tensor<8x4xbf16>
  %y = step.transpose %wide [1, 0] : tensor<8x4xbf16> -> tensor<4x8xbf16>
  return %y : tensor<4x8xbf16>
}
