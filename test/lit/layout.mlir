// RUN: acc-opt %s --split-input-file --decompose --invert-scatters --channels-last=tensor-cores \
// RUN:   --simplify --merge-moments --narrow-activations --simplify | FileCheck %s

!image = tensor<2x8x6x6xbf16>
!wide = tensor<2x8x6x6xf32>
!filter = tensor<8x8x1x1xbf16>

// CHECK-LABEL: @no_transpose_between_convolutions
// CHECK: step.convolution {{.*}} {channels_last, {{.*}} -> tensor<2x6x6x8xbf16>
// CHECK-NOT: step.transpose
// CHECK: step.broadcast %arg2 dims [3]
// CHECK: step.pad {{.*}} at [0, 1, 0, 0]
// CHECK: step.slice {{.*}} from [0, 0, 0, 0] by [1, 1, 1, 1] {{.*}} -> tensor<2x6x6x4xbf16>
// CHECK: step.concat {{.*}} dim 3
// CHECK-NOT: step.transpose
// CHECK: step.convolution
// CHECK-NEXT: step.transpose {{.*}} [0, 3, 1, 2]
func.func @no_transpose_between_convolutions(%x: !image, %w: !filter, %bias: tensor<8xbf16>, %fill: tensor<bf16>) -> !image {
  %0 = step.convolution output of %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0>, groups = 1} : (!image, !filter) -> !image
  %1 = step.broadcast %bias dims [1] : tensor<8xbf16> -> !image
  %2 = arith.addf %0, %1 : !image
  %3 = step.pad %2 at [0, 0, 1, 0] in %fill : !image, tensor<bf16> -> tensor<2x8x7x6xbf16>
  %4 = step.slice %3 from [0, 0, 0, 0] by [1, 1, 1, 1] : tensor<2x8x7x6xbf16> -> tensor<2x4x6x6xbf16>
  %5 = step.concat %4, %4 dim 1 : tensor<2x4x6x6xbf16>, tensor<2x4x6x6xbf16> -> !image
  %6 = step.convolution output of %5, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0>, groups = 1} : (!image, !filter) -> !image
  return %6 : !image
}

// CHECK-LABEL: @fp32_has_no_tensor_cores
// CHECK-NOT: channels_last
func.func @fp32_has_no_tensor_cores(%x: !wide, %w: tensor<8x8x1x1xf32>) -> !wide {
  %0 = step.convolution output of %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0>, groups = 1} : (!wide, tensor<8x8x1x1xf32>) -> !wide
  return %0 : !wide
}

// -----

!image = tensor<2x3x8xbf16>
!result = tensor<2x5x4xbf16>

// CHECK-LABEL: @channels_are_padded
// CHECK: step.convolution filter {{.*}} : (tensor<2x8x4xbf16>, tensor<2x4x8xbf16>) -> tensor<8x2x4xbf16>
// CHECK-NEXT: step.slice {{.*}} -> tensor<5x2x3xbf16>
// CHECK-NEXT: step.transpose {{.*}} -> tensor<5x3x2xbf16>
func.func @channels_are_padded(%x: !image, %g: !result) -> tensor<5x3x2xbf16> {
  %0 = step.convolution filter of %x, %g {strides = array<i64: 2>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1} : (!image, !result) -> tensor<5x3x2xbf16>
  return %0 : tensor<5x3x2xbf16>
}

// -----

!image = tensor<2x8x6xbf16>
!filter = tensor<8x8x1xbf16>

// CHECK-LABEL: @groups_of_channels_stay_last
// CHECK: step.convolution
// CHECK-NOT: step.transpose
// CHECK: step.reduce max {{.*}} over [1, 3] : tensor<2x6x2x4xf32> -> tensor<2x2xf32>
func.func @groups_of_channels_stay_last(%x: !image, %w: !filter) -> tensor<2x2xf32> {
  %0 = step.convolution output of %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1} : (!image, !filter) -> !image
  %1 = step.reshape %0 : !image -> tensor<2x2x24xbf16>
  %2 = arith.extf %1 : tensor<2x2x24xbf16> to tensor<2x2x24xf32>
  %3 = step.reduce max %2 over [2] : tensor<2x2x24xf32> -> tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}

// -----

!image = tensor<2x8x6xbf16>
!wide = tensor<2x8x6xf32>
!filter = tensor<8x8x1xbf16>

// CHECK-LABEL: @a_shortcut_reads_what_the_convolution_does
// CHECK: %[[NARROW:.*]] = arith.truncf
// CHECK: %[[ROUNDED:.*]] = arith.extf %[[NARROW]]
// CHECK: step.convolution output of %[[NARROW]]
// CHECK: arith.addf %[[ROUNDED]]
func.func @a_shortcut_reads_what_the_convolution_does(%x: !image, %w: !filter) -> !wide {
  %0 = step.convolution output of %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1} : (!image, !filter) -> !image
  %1 = arith.extf %0 : !image to !wide
  %2 = math.tanh %1 : !wide
  %3 = arith.truncf %2 : !wide to !image
  %4 = step.convolution output of %3, %w {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1} : (!image, !filter) -> !image
  %5 = arith.extf %4 : !image to !wide
  %6 = arith.addf %2, %5 : !wide
  return %6 : !wide
}

// -----

!all = tensor<6x4xf32>

// CHECK-LABEL: @both_moments_come_from_one_pass
// CHECK: step.slice %arg0 from [0, 0]
// CHECK: %[[DISTANCES:.*]] = arith.subf %arg0
// CHECK-NEXT: step.reduce sum %[[DISTANCES]]
// CHECK-NEXT: %[[SQUARES:.*]] = arith.mulf %[[DISTANCES]], %[[DISTANCES]]
// CHECK-NEXT: step.reduce sum %[[SQUARES]]{{.*}}
// CHECK-NOT: tensor<6x4xf32>
func.func @both_moments_come_from_one_pass(%x: !all, %share: tensor<4xf32>) -> tensor<4xf32> {
  %0 = step.reduce sum %x over [0] : !all -> tensor<4xf32>
  %1 = arith.mulf %0, %share : tensor<4xf32>
  %2 = step.broadcast %1 dims [1] : tensor<4xf32> -> !all
  %3 = arith.subf %x, %2 : !all
  %4 = arith.mulf %3, %3 : !all
  %5 = step.reduce sum %4 over [0] : !all -> tensor<4xf32>
  return %5 : tensor<4xf32>
}

// -----

// CHECK-LABEL: @a_scatter_to_known_places_gathers
// CHECK-DAG: dense<[0, 2]>
// CHECK-DAG: dense<[1, -1]>
// CHECK-COUNT-2: step.gather
// CHECK-NOT: step.scatter
func.func @a_scatter_to_known_places_gathers(%table: tensor<4x2xf32>, %g: tensor<4x3xf32>) -> tensor<4x2xf32> {
  %0 = arith.constant dense<[0, 0, 1]> : tensor<3xi64>
  %1 = step.broadcast %0 dims [1] : tensor<3xi64> -> tensor<4x3xi64>
  %2 = step.scatter %g into %table[%1] dims [0, -1] : (tensor<4x2xf32>, tensor<4x3xf32>, tensor<4x3xi64>) -> tensor<4x2xf32>
  return %2 : tensor<4x2xf32>
}
