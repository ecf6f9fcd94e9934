// RUN: acc-opt %s --request-gradients --differentiate --decompose --add-optimizer=optimizer=sgd --simplify --chunk-logits=chunks=2 | FileCheck %s

// No product makes all the logits, or reads all of their gradient.
// CHECK: step.logit_chunks = 2
// CHECK-NOT: step.dot {{.*}}tensor<16x512xf32>
// CHECK: step.dot {{.*}} -> tensor<8x512xf32>
// CHECK-NOT: step.dot {{.*}}tensor<16x512xf32>

step.state parameter @w : tensor<512x4xf32>

func.func @train(%x: tensor<16x4xf32>, %labels: tensor<16xi64>) -> (tensor<f32> {step.name = "loss"}) {
  %w = step.read @w : tensor<512x4xf32>
  %logits = step.dot "be,ve->bv" %x, %w : (tensor<16x4xf32>, tensor<512x4xf32>) -> tensor<16x512xf32>
  %each:2 = step.cross_entropy %logits, %labels ignoring -100 : tensor<16x512xf32>, tensor<16xi64> -> tensor<16xf32>
  %loss = step.reduce sum %each#0 over [0] : tensor<16xf32> -> tensor<f32>
  return %loss : tensor<f32>
}
