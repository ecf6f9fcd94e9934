// RUN: acc-opt %s --split-input-file --split-scatters --simplify | FileCheck %s

// Each chunk of 64 tokens has a copy of a small table.
// CHECK-LABEL: @token_types
// CHECK: step.scatter {{.*}} dims [0, -1, 2] {{.*}} -> tensor<64x2x8xf32>
// CHECK: step.reduce sum {{.*}} over [1] : tensor<1x64x16xf32>
// CHECK-NOT: step.scatter
func.func @token_types(%updates: tensor<32x128x8xf32>, %ids: tensor<32x128xi64>) -> tensor<2x8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x8xf32>
  %0 = step.broadcast %ids dims [0, 1] : tensor<32x128xi64> -> tensor<32x128x8xi64>
  %1 = step.scatter %updates into %zeros[%0] dims [-1, 2]
      : (tensor<2x8xf32>, tensor<32x128x8xf32>, tensor<32x128x8xi64>) -> tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}

// -----

// A large table is still updated where it lies.
// CHECK-LABEL: @vocabulary
// CHECK: step.reduce min {{.*}} over [2] : tensor<64x64x64xi64>
// CHECK: step.scatter {{.*}} dims [0, -1, 2] {{.*}} -> tensor<64x64x8xf32>
// CHECK: step.scatter {{.*}} into %arg2[{{.*}}] dims [-1, 1] {{.*}} -> tensor<30522x8xf32>
func.func @vocabulary(%updates: tensor<32x128x8xf32>, %ids: tensor<32x128xi64>,
                      %table: tensor<30522x8xf32>) -> tensor<30522x8xf32> {
  %0 = step.broadcast %ids dims [0, 1] : tensor<32x128xi64> -> tensor<32x128x8xi64>
  %1 = step.scatter %updates into %table[%0] dims [-1, 2]
      : (tensor<30522x8xf32>, tensor<32x128x8xf32>, tensor<32x128x8xi64>) -> tensor<30522x8xf32>
  return %1 : tensor<30522x8xf32>
}

// -----

// CHECK-LABEL: @few_updates
// CHECK-NEXT: step.scatter %arg0 into %arg2
func.func @few_updates(%updates: tensor<128xf32>, %ids: tensor<128xi64>, %table: tensor<5xf32>)
    -> tensor<5xf32> {
  %0 = step.scatter %updates into %table[%ids] dims [-1]
      : (tensor<5xf32>, tensor<128xf32>, tensor<128xi64>) -> tensor<5xf32>
  return %0 : tensor<5xf32>
}
