// RUN: acc-opt %s --check-indices | FileCheck %s

// The loss ignores -100, but the table has no such row, so each has its own range.
// CHECK-LABEL: @labels_that_also_index
// CHECK-SAME: step.ranges = [{ignored = -100 : i64, least = 0 : i64, limit = 5 : i64
// CHECK-SAME: {least = 0 : i64, limit = 5 : i64
func.func @labels_that_also_index(%logits: tensor<8x5xf32>, %labels: tensor<8xi64>,
                                  %table: tensor<5xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0:2 = step.cross_entropy %logits, %labels ignoring -100 : tensor<8x5xf32>, tensor<8xi64> -> tensor<8xf32>
  %1 = step.gather %table[%labels] dims [-1] : (tensor<5xf32>, tensor<8xi64>) -> tensor<8xf32>
  return %0#0, %1 : tensor<8xf32>, tensor<8xf32>
}
