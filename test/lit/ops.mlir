// RUN: acc-opt %s --split-input-file --verify-diagnostics | acc-opt --split-input-file | FileCheck %s

// CHECK: step.state parameter @w : tensor<5x4xf32> {splits = [#step.split<"dp", dim 0, tile 3>]}
step.state parameter @w : tensor<5x4xf32> {splits = [#step.split<"dp", dim 0, tile 3>]}
func.func @parses_back() -> tensor<6x4xf32> {
  %0 = step.read @w : tensor<3x4xf32>
  // CHECK: step.all_gather %{{.*}} along "dp"
  %1 = step.all_gather %0 along "dp" : tensor<3x4xf32> -> tensor<6x4xf32>
  // CHECK: step.shard %{{.*}} as(#step.pending<"dp", sum>)
  %2 = step.shard %1 as(#step.pending<"dp", sum>) : tensor<6x4xf32>
  return %2 : tensor<6x4xf32>
}

// -----

func.func @dot_sizes_differ(%x: tensor<2x3xf32>, %y: tensor<4x5xf32>) {
  // expected-error @+1 {{needs 'k' in two tensors or more, with one size}}
  %0 = step.dot "ik,kj->ij" %x, %y : (tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @slice_too_long(%x: tensor<8xf32>) {
  // expected-error @+1 {{reads outside its input}}
  %0 = step.slice %x from [2] by [2] : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @reshape_loses_elements(%x: tensor<8x8xf32>) {
  // expected-error @+1 {{cannot change the number of elements}}
  %0 = step.reshape %x : tensor<8x8xf32> -> tensor<8x4xf32>
  return
}

// -----

step.state parameter @w : tensor<4xf32>
func.func @read_of_another_type() {
  // expected-error @+1 {{but @w is 'tensor<4xf32>'}}
  %0 = step.read @w : tensor<5xf32>
  return
}

// -----

func.func @convolution_of_another_size(%x: tensor<1x3x8xf32>, %w: tensor<4x3x3xf32>) {
  // expected-error @+1 {{needs an output of shape [1, 4, 6]}}
  %0 = step.convolution output of %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>,
      padding = array<i64: 0>, groups = 1} : (tensor<1x3x8xf32>, tensor<4x3x3xf32>) -> tensor<1x4x8xf32>
  return
}
