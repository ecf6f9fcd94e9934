// RUN: acc-opt %s --split-input-file --bound-sizes --simplify --verify-diagnostics | FileCheck %s

// A mean divides by the real count, and a constant that varies is a scalar.
// CHECK-LABEL: func @mean(%arg0: tensor<4x16xf32>
// CHECK-DAG: %[[LENGTH:.*]] = step.scalar "variable.0" : tensor<i64>
// CHECK-DAG: step.scalar "variable.1" : tensor<f64>
// CHECK: %[[MASKED:.*]] = step.mask %{{.*}} dim 1 from %[[LENGTH]] fill 0.0
// CHECK: step.reduce sum %[[MASKED]] over [1] : tensor<4x16xf32> -> tensor<4xf32>
// CHECK: return %{{.*}}, %[[LENGTH]]
func.func @mean(%given: tensor<4x5xf32>) -> (tensor<4xf32>, tensor<i64>)
    attributes {step.bounds = array<i64: 16, 0>} {
  %x = step.barrier %given {step.variables = array<i64: -1, 0>} : tensor<4x5xf32>
  %rate = arith.constant {step.variables = array<i64: -1, 0, 1>} dense<0.5> : tensor<4x5xf32>
  %scaled = arith.mulf %x, %rate : tensor<4x5xf32>
  %sum = step.reduce sum %scaled over [1] : tensor<4x5xf32> -> tensor<4xf32>
  %count = step.extent %x dim 1 : tensor<4x5xf32> -> tensor<i64>
  return %sum, %count : tensor<4xf32>, tensor<i64>
}

// -----

// Rows that are flattened and restored keep their padding where it is.
// CHECK-LABEL: func @flattened
// CHECK-NOT: step.gather
// CHECK: math.tanh %arg0 : tensor<4x16x8xf32>
// CHECK-NOT: step.gather
func.func @flattened(%given: tensor<4x5x8xf32>) -> tensor<4x5x8xf32>
    attributes {step.bounds = array<i64: 16, 40>} {
  %x = step.barrier %given {step.variables = array<i64: -1, 0, -1>} : tensor<4x5x8xf32>
  %rows = step.reshape %x {step.variables = array<i64: 1, -1>} : tensor<4x5x8xf32> -> tensor<20x8xf32>
  %y = math.tanh %rows : tensor<20x8xf32>
  %back = step.reshape %y {step.variables = array<i64: -1, 0, -1>} : tensor<20x8xf32> -> tensor<4x5x8xf32>
  return %back : tensor<4x5x8xf32>
}

// -----

// The gradient of a broadcast is a sum, so it is masked too.
// CHECK-LABEL: func @bias
// CHECK: %[[SPREAD:.*]] = step.broadcast %{{.*}} dims [1] : tensor<8xf32> -> tensor<16x8xf32>
// CHECK: step.mask %[[SPREAD]] dim 0 from %{{[0-9]+}} : tensor<16x8xf32>
func.func @bias(%given: tensor<5x8xf32>, %weight: tensor<8xf32>) -> tensor<5x8xf32>
    attributes {step.bounds = array<i64: 16>} {
  %x = step.barrier %given {step.variables = array<i64: 0, -1>} : tensor<5x8xf32>
  %bias = step.variable %weight number 0 : tensor<8xf32>
  %spread = step.broadcast %bias dims [1] {step.variables = array<i64: 0, -1>} : tensor<8xf32> -> tensor<5x8xf32>
  %y = arith.addf %x, %spread : tensor<5x8xf32>
  return %y : tensor<5x8xf32>
}

// -----

func.func @unrelated(%given: tensor<5xf32>, %other: tensor<5xf32>) -> tensor<5xf32>
    attributes {step.bounds = array<i64: 16>} {
  %x = step.barrier %given {step.variables = array<i64: 0>} : tensor<5xf32>
  // expected-error @below {{this needs its exact sizes, since it joins a size that varies with one that does not}}
  %y = arith.addf %x, %other : tensor<5xf32>
  return %y : tensor<5xf32>
}
