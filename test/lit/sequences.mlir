// RUN: acc-opt %s --split-input-file --lower-sorts --split-cumulations --simplify | FileCheck %s

// CHECK-LABEL: @all
// CHECK: step.merge {{.*}} runs 1 keep 5 : tensor<3x5xi64> -> tensor<3x5xi64>
// CHECK: step.merge {{.*}} runs 2
// CHECK: step.merge {{.*}} runs 4
// CHECK-NOT: step.merge
func.func @all(%x: tensor<3x5xf32>) -> tensor<3x5xi64> {
  %order = step.sort %x dim 1 : tensor<3x5xf32> -> tensor<3x5xi64>
  return %order : tensor<3x5xi64>
}

// -----

// Only the chunks' minima are merged, and then the two best chunks.
// CHECK-LABEL: @few_of_many
// CHECK: step.reduce min {{.*}} : tensor<3x64x32xi64> -> tensor<3x64xi64>
// CHECK: step.merge {{.*}} runs 1 keep 2 : tensor<3x64xi64>
// CHECK: step.gather {{.*}} -> tensor<3x64xf32>
func.func @few_of_many(%x: tensor<3x2048xf32>) -> tensor<3x2xi64> {
  %best = step.sort %x dim 1 descending : tensor<3x2048xf32> -> tensor<3x2xi64>
  return %best : tensor<3x2xi64>
}

// -----

// CHECK-LABEL: @long_total
// CHECK: step.cumulate sum {{.*}} dim 2 : tensor<3x32x64x1xf32>
// CHECK: step.cumulate sum {{.*}} dim 1 : tensor<3x32x1xf32>
// CHECK: arith.addf
func.func @long_total(%x: tensor<3x2048xf32>) -> tensor<3x2048xf32> {
  %totals = step.cumulate sum %x dim 1 : tensor<3x2048xf32>
  return %totals : tensor<3x2048xf32>
}
