// RUN: acc-opt %s --split-input-file --request-gradients --differentiate --add-optimizer=optimizer=sgd --decompose --simplify --lower-products --simplify \
// RUN:   --sink-slices --simplify --form-views --fuse --plan-memory | FileCheck %s

// The loss and its gradient are one kernel, which writes over the padded logits.
// CHECK-LABEL: @padded_vocabulary
// CHECK: %[[LOGITS:.*]] = step.matmul {{.*}} {step.addresses = [#step.address<arena at [[PLACE:[0-9]+]]>]} {{.*}} -> tensor<1x8x1024xbf16>
// CHECK: step.fusion({{.*}}%[[LOGITS]]{{.*}} {columns = 1024 : i64, step.addresses = [{{.*}}<arena at [[PLACE]]>]}
// CHECK-NOT: step.fusion({{.*}}%[[LOGITS]]{{[,)]}}
step.state parameter @x : tensor<8x64xf32>
func.func @padded_vocabulary(%w: tensor<1001x64xbf16>, %labels: tensor<8xi64>) -> (tensor<f32> {step.name = "loss"}) {
  %wide = step.read @x : tensor<8x64xf32>
  %x = arith.truncf %wide : tensor<8x64xf32> to tensor<8x64xbf16>
  %0 = step.dot "be,ve->bv" %x, %w : (tensor<8x64xbf16>, tensor<1001x64xbf16>) -> tensor<8x1001xbf16>
  %1 = arith.extf %0 : tensor<8x1001xbf16> to tensor<8x1001xf32>
  %2:2 = step.cross_entropy %1, %labels ignoring -100 : tensor<8x1001xf32>, tensor<8xi64> -> tensor<8xf32>
  %3 = step.reduce sum %2#0 over [0] : tensor<8xf32> -> tensor<f32>
  return %3 : tensor<f32>
}
