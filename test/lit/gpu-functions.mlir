// Beside bf16 a GPU kernel approximates functions. Each result is f32, and is held to its tolerance,
// from near zero to where exp overflows.
// RUN: acc-opt %s --fuse -o %t && acc-simulate-gpu %t

func.func @approximations(%x: tensor<4096xbf16>, %y: tensor<4096xf32>)
    -> (tensor<4096xf32>, tensor<4096xf32>, tensor<4096xf32>, tensor<4096xf32>, tensor<4096xf32>) {
  %half = arith.constant dense<0.55> : tensor<4096xf32>
  %one = arith.constant dense<1.0> : tensor<4096xf32>
  %wide = arith.constant dense<-15.0> : tensor<4096xf32>
  %0 = arith.extf %x : tensor<4096xbf16> to tensor<4096xf32>
  %1 = arith.subf %0, %half : tensor<4096xf32>
  %2 = arith.subf %y, %half : tensor<4096xf32>
  %3 = arith.mulf %2, %wide : tensor<4096xf32>
  %size = math.exp %3 : tensor<4096xf32>
  %z = arith.mulf %1, %size : tensor<4096xf32>
  %tanh = math.tanh %z : tensor<4096xf32>
  %erf = math.erf %z : tensor<4096xf32>
  %tanhSlope = arith.divf %tanh, %z : tensor<4096xf32>
  %erfSlope = arith.divf %erf, %z : tensor<4096xf32>
  %4 = math.exp %z : tensor<4096xf32>
  %5 = arith.addf %4, %one : tensor<4096xf32>
  %sigmoid = arith.divf %one, %5 : tensor<4096xf32>
  return %tanh, %erf, %tanhSlope, %erfSlope, %sigmoid
      : tensor<4096xf32>, tensor<4096xf32>, tensor<4096xf32>, tensor<4096xf32>, tensor<4096xf32>
}
