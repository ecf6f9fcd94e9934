// What each strategy keeps and sends, through the whole pipeline.
// DEFINE: %{emit} = acc-compile %s --target cpu --devices 2 --optimizer sgd --loss mse --emit
// RUN: %{emit} partition --strategy ddp | FileCheck %s --check-prefix DDP \
// RUN:   --implicit-check-not all_gather --implicit-check-not reduce_scatter
// RUN: %{emit} partition --strategy zero1 --grad-accum 2 | FileCheck %s --check-prefix ZERO1
// RUN: %{emit} partition --strategy zero2 --grad-accum 2 | FileCheck %s --check-prefix ZERO2
// RUN: %{emit} partition --strategy fsdp --mixed-precision bf16 | FileCheck %s --check-prefix FSDP
// RUN: %{emit} schedule --strategy fsdp | FileCheck %s --check-prefix OVERLAP

// DDP: step.read @a : tensor<4x6xf32>
// DDP-COUNT-3: step.all_reduce sum %{{.*}} along "dp" : tensor<{{[0-9]+x[0-9]+}}xf32>
// DDP-NOT: step.all_reduce sum %{{.*}} along "dp" : tensor<{{[0-9]+x[0-9]+}}xf32>

// Whole gradients add up in the loop, and are reduced once.
// ZERO1: step.loop 2 times
// ZERO1-NOT: step.reduce_scatter
// ZERO1: step.yield
// ZERO1-COUNT-3: step.reduce_scatter
// ZERO1-COUNT-3: step.all_gather

// Only shards of the gradients outlive a micro-batch.
// ZERO2: step.loop 2 times
// ZERO2-COUNT-3: step.reduce_scatter
// ZERO2: step.yield {{.*}} tensor<3x2xf32>, tensor<3x6xf32>, tensor<2x6xf32>
// ZERO2-NOT: step.reduce_scatter
// ZERO2-COUNT-3: step.all_gather

// Weights travel in bf16, and their gradients in fp32.
// FSDP: step.read @a : tensor<2x6xf32>
// FSDP-COUNT-3: step.all_gather %{{.*}} along "fsdp" : tensor<{{.*}}xbf16>
// FSDP: step.reduce_scatter sum %{{.*}} along "fsdp" : tensor<6x2xf32> -> tensor<3x2xf32>

// The second layer's weight is on its way while the first layer runs.
// OVERLAP: step.all_gather
// OVERLAP: %[[NEXT:.*]] = step.all_gather
// OVERLAP: step.matmul
// OVERLAP: step.await %[[NEXT]]

step.state parameter @a : tensor<4x6xf32>
step.state parameter @b : tensor<6x6xf32>
step.state parameter @c : tensor<6x2xf32>

func.func @forward(%x: tensor<8x4xf32> {step.name = "x"}) -> (tensor<8x2xf32> {step.name = "y"}) {
  %a = step.read @a : tensor<4x6xf32>
  %0 = step.dot "ik,kj->ij" %x, %a : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  %1 = math.tanh %0 : tensor<8x6xf32>
  %b = step.read @b : tensor<6x6xf32>
  %2 = step.dot "ik,kj->ij" %1, %b : (tensor<8x6xf32>, tensor<6x6xf32>) -> tensor<8x6xf32>
  %c = step.read @c : tensor<6x2xf32>
  %3 = step.dot "ik,kj->ij" %2, %c : (tensor<8x6xf32>, tensor<6x2xf32>) -> tensor<8x2xf32>
  return %3 : tensor<8x2xf32>
}
