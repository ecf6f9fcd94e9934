// RUN: acc-opt %s --request-gradients --differentiate --seed-layers=devices=2 --propagate-shardings=axis=tp \
// RUN:   --partition=axis=tp | FileCheck %s --implicit-check-not=step.all_
// RUN: acc-opt %s --request-gradients --differentiate --seed-layers=devices=2 --propagate-shardings='axis=tp sequence' \
// RUN:   --partition=axis=tp | FileCheck %s --check-prefix=SEQUENCE --implicit-check-not=step.all_

// CHECK: @in : {{.*}}#step.split<"tp", dim 1, tile 32>
// CHECK: @out : {{.*}}#step.split<"tp", dim 0, tile 32>
step.state parameter @in : tensor<16x64xf32>
step.state parameter @out : tensor<64x16xf32>

// The input has no gradient, so only the forward pass sums.
// CHECK: step.all_reduce sum {{.*}} tensor<4x8x16xf32>

// The loss is summed over the positions of all devices, and its gradient is gathered.
// SEQUENCE: step.reduce_scatter sum {{.*}} tensor<8x4x16xf32> -> tensor<4x4x16xf32>
// SEQUENCE: step.all_gather {{.*}} tensor<4x4x16xf32> -> tensor<8x4x16xf32>
// SEQUENCE: step.all_reduce sum {{.*}} tensor<f32>
func.func @pair(%x: tensor<4x8x16xf32>) -> (tensor<f32> {step.name = "loss"}) {
  %in = step.read @in : tensor<16x64xf32>
  %out = step.read @out : tensor<64x16xf32>
  %0 = step.dot "bsi,ih->bsh" %x, %in : (tensor<4x8x16xf32>, tensor<16x64xf32>) -> tensor<4x8x64xf32>
  %1 = math.tanh %0 : tensor<4x8x64xf32>
  %2 = step.dot "bsh,ho->bso" %1, %out : (tensor<4x8x64xf32>, tensor<64x16xf32>) -> tensor<4x8x16xf32>
  %3 = math.sin %2 : tensor<4x8x16xf32>
  %4 = step.reduce sum %3 over [0, 1, 2] : tensor<4x8x16xf32> -> tensor<f32>
  return %4 : tensor<f32>
}
