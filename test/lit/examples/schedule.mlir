// RUN: acc-opt %s --schedule | FileCheck %s

// CHECK: %[[SUM:.*]] = step.all_reduce
// CHECK: step.matmul
// CHECK: step.await %[[SUM]]

!m = tensor<1x8x8xf32>
module attributes {step.mesh = [#step.axis<"dp", 2>]} {
  func.func @step(%x: !m) -> (!m, !m) {
    %first = step.matmul %x, %x : (!m, !m) -> !m
    %second = step.matmul %first, %x : (!m, !m) -> !m
    %sum = step.all_reduce sum %first along "dp" : !m -> !m
    return %sum, %second : !m, !m
  }
}
