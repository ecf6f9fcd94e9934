// RUN: acc-opt %s --plan-memory=places-temporaries=false --export-stablehlo | FileCheck %s

step.state parameter @w : tensor<4xf32>
func.func @train(%x: tensor<4xf32> {step.name = "x"}) {
  %w = step.read @w : tensor<4xf32>
  %new = arith.subf %w, %x : tensor<4xf32>
  step.write @w, %new : tensor<4xf32>
  return
}
// CHECK: func.func @main
// CHECK-SAME: step.name = "w", tf.aliasing_output = 0
// CHECK: %[[NEW:.*]] = "stablehlo.subtract"(%arg1, %arg0)
// CHECK: return %[[NEW]]
