// The GPU's loops, run on simulated threads, give what the CPU's do.
// RUN: acc-opt %s --decompose --simplify --split-reductions=few-rows=2 --form-views --fuse -o %t
// RUN: acc-simulate-gpu %t | FileCheck %s
// RUN: acc-compile %S/../../examples/tiny_lm/model.mlir --loss causal-lm --target cuda --devices 3 \
// RUN:   --strategy fsdp --grad-accum 2 --mixed-precision bf16 --emit schedule > %t
// RUN: acc-simulate-gpu %t | FileCheck %s
// RUN: acc-compile %S/../../examples/tiny_lm/model.mlir --loss causal-lm --target cuda --devices 2 \
// RUN:   --strategy fsdp --batch-size 2 --mixed-precision fp8 --recompute blocks --emit schedule > %t
// RUN: acc-simulate-gpu %t | FileCheck %s
// RUN: acc-compile %S/../../examples/tiny_lm/model.mlir --loss causal-lm --target cuda --devices 1 \
// RUN:   --batch-size 2 --mixed-precision fp16 --emit schedule > %t
// RUN: acc-simulate-gpu %t | FileCheck %s

// CHECK: {{[1-9][0-9]*}} kernels agree, 0 differ

// Rows for a whole block, of odd length and unaligned; 64-bit shuffles; and a scatter of elements.
func.func @shapes_that_the_model_lacks(%long: tensor<3x5003xbf16>, %counts: tensor<5x2050xi64>,
                                       %updates: tensor<6x9xf32>, %places: tensor<6x9xi64>)
    -> (tensor<3x5003xbf16>, tensor<5xi64>, tensor<2050xi64>, tensor<6x7xf32>) {
  %0 = arith.extf %long : tensor<3x5003xbf16> to tensor<3x5003xf32>
  %1 = step.softmax %0 dim 1 : tensor<3x5003xf32>
  %2 = arith.truncf %1 : tensor<3x5003xf32> to tensor<3x5003xbf16>
  %large = arith.constant dense<4000000007> : tensor<5x2050xi64>
  %3 = arith.muli %counts, %large : tensor<5x2050xi64>
  %4 = step.reduce sum %3 over [1] : tensor<5x2050xi64> -> tensor<5xi64>
  %5 = step.reduce min %3 over [0] : tensor<5x2050xi64> -> tensor<2050xi64>
  %zeros = arith.constant dense<0.0> : tensor<6x7xf32>
  %6 = step.scatter %updates into %zeros[%places] dims [0, -1]
      : (tensor<6x7xf32>, tensor<6x9xf32>, tensor<6x9xi64>) -> tensor<6x7xf32>
  return %2, %4, %5, %6 : tensor<3x5003xbf16>, tensor<5xi64>, tensor<2050xi64>, tensor<6x7xf32>
}
