// RUN: acc-opt %s --fuse --batch-launches | FileCheck %s

// The second update joins the launch of the first.
// CHECK: step.fusion
// CHECK-NOT: batched
// CHECK: step.yield
// CHECK: step.fusion{{.*}}batched

step.state parameter @a : tensor<64xf32>
step.state parameter @b : tensor<64xf32>

func.func @step() {
  %a = step.read @a : tensor<64xf32>
  %b = step.read @b : tensor<64xf32>
  %0 = math.sin %a : tensor<64xf32>
  %1 = math.sin %b : tensor<64xf32>
  step.write @a, %0 : tensor<64xf32>
  step.write @b, %1 : tensor<64xf32>
  return
}
