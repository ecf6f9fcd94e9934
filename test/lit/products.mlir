// RUN: acc-opt %s --split-input-file --join-parts --lower-products --simplify --merge-products \
// RUN:   --form-epilogues --simplify --form-views --keep-casts --assemble-in-place --fuse | FileCheck %s

// The weights lie side by side in one kept copy, which is filled once and then by the update.
// CHECK: step.state moment @"q:narrow" : tensor<1x96x32xbf16> {step.derived}
// CHECK-LABEL: @siblings_are_one_product
// CHECK-COUNT-1: step.matmul {{.*}} -> tensor<1x8x96xbf16>
// CHECK-NOT: step.matmul
// CHECK: %[[COPY:.*]] = step.assemble %{{.*}}#1, %{{.*}} in 1 rows
// CHECK: step.write @"q:narrow", %[[COPY]]
// CHECK: func.func @step.prepare
step.state parameter @q : tensor<64x32xf32>
step.state frozen @k : tensor<32x32xf32>
func.func @siblings_are_one_product(%x: tensor<8x32xbf16>) -> (tensor<8x64xbf16>, tensor<8x32xbf16>) {
  %q = step.read @q : tensor<64x32xf32>
  %k = step.read @k : tensor<32x32xf32>
  %0 = arith.truncf %q : tensor<64x32xf32> to tensor<64x32xbf16>
  %1 = arith.truncf %k : tensor<32x32xf32> to tensor<32x32xbf16>
  %2 = step.dot "bi,oi->bo" %x, %0 : (tensor<8x32xbf16>, tensor<64x32xbf16>) -> tensor<8x64xbf16>
  %3 = step.dot "bi,oi->bo" %x, %1 : (tensor<8x32xbf16>, tensor<32x32xbf16>) -> tensor<8x32xbf16>
  %4 = arith.mulf %q, %q : tensor<64x32xf32>
  step.write @q, %4 : tensor<64x32xf32>
  return %2, %3 : tensor<8x64xbf16>, tensor<8x32xbf16>
}

// -----

// Joining these weights would take a copy of its own.
// CHECK-LABEL: @wide_weights_stay_apart
// CHECK-NOT: step.fusion
// CHECK-COUNT-2: step.matmul
step.state parameter @q : tensor<32x32xf32>
step.state parameter @k : tensor<32x32xf32>
func.func @wide_weights_stay_apart(%x: tensor<8x32xf32>) -> (tensor<8x32xf32>, tensor<8x32xf32>) {
  %q = step.read @q : tensor<32x32xf32>
  %k = step.read @k : tensor<32x32xf32>
  %0 = step.dot "bi,oi->bo" %x, %q : (tensor<8x32xf32>, tensor<32x32xf32>) -> tensor<8x32xf32>
  %1 = step.dot "bi,oi->bo" %x, %k : (tensor<8x32xf32>, tensor<32x32xf32>) -> tensor<8x32xf32>
  return %0, %1 : tensor<8x32xf32>, tensor<8x32xf32>
}

// -----

// CHECK-LABEL: @bias_between_products_is_an_epilogue
// CHECK-NOT: step.fusion
// CHECK: step.matmul %{{.*}} bias %arg2
// CHECK-NOT: step.fusion
func.func @bias_between_products_is_an_epilogue(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>, %bias: tensor<4xf32>) -> tensor<8x4xf32> {
  %0 = step.dot "bi,io->bo" %x, %w : (tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
  %1 = step.broadcast %bias dims [1] : tensor<4xf32> -> tensor<8x4xf32>
  %2 = arith.addf %0, %1 : tensor<8x4xf32>
  %3 = step.dot "bi,io->bo" %2, %w : (tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
  return %3 : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: @products_add_to_running_totals
// CHECK: step.loop
// CHECK-NOT: step.fusion
// CHECK: step.matmul %{{.*}} plus
// CHECK-NOT: step.fusion
func.func @products_add_to_running_totals(%x: tensor<8x4xf32>, %start: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = step.loop 3 times(%start) : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%total: tensor<4x4xf32>):
    %1 = step.dot "bi,bo->io" %x, %x : (tensor<8x4xf32>, tensor<8x4xf32>) -> tensor<4x4xf32>
    %2 = arith.addf %total, %1 : tensor<4x4xf32>
    step.yield %2 : tensor<4x4xf32>
  }
  return %0 : tensor<4x4xf32>
}
