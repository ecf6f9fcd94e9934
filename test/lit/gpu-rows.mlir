// Rows with columns reduced beside them: held in registers by a warp, by a block with idle threads
// and with several vectors each; and streamed, because they are odd or long.
// DEFINE: %{check} = acc-opt --split-reductions --fuse -o %t && FileCheck %s < %t \
// DEFINE:   && acc-simulate-gpu %t
// RUN: sed s/WIDTH/64/g %s | %{check}
// RUN: sed s/WIDTH/328/g %s | %{check}
// RUN: sed s/WIDTH/2400/g %s | %{check}
// RUN: sed s/WIDTH/1003/g %s | %{check}
// RUN: sed s/WIDTH/8200/g %s | %{check}

// CHECK: step.fusion(%arg0, %arg1) {chunk = {{.*}} -> (tensor<{{[^>]*}}xf32>, tensor<96x{{[0-9]+}}xbf16>, tensor<{{[^>]*}}xf32>)
// CHECK-NOT: step.fusion({{.*}}%arg0
func.func @norm_gradient(%g: tensor<96xWIDTHxbf16>, %y: tensor<96xWIDTHxf32>)
    -> (tensor<96xWIDTHxbf16>, tensor<WIDTHxf32>, tensor<WIDTHxf32>) {
  %0 = arith.extf %g : tensor<96xWIDTHxbf16> to tensor<96xWIDTHxf32>
  %1 = arith.mulf %0, %y : tensor<96xWIDTHxf32>
  %weight = step.reduce sum %1 over [0] : tensor<96xWIDTHxf32> -> tensor<WIDTHxf32>
  %2 = step.reduce sum %1 over [1] : tensor<96xWIDTHxf32> -> tensor<96xf32>
  %3 = step.broadcast %2 dims [0] : tensor<96xf32> -> tensor<96xWIDTHxf32>
  %4 = arith.divf %0, %3 : tensor<96xWIDTHxf32>
  %5 = arith.truncf %4 : tensor<96xWIDTHxf32> to tensor<96xWIDTHxbf16>
  %bias = step.reduce max %4 over [0] : tensor<96xWIDTHxf32> -> tensor<WIDTHxf32>
  return %5, %weight, %bias : tensor<96xWIDTHxbf16>, tensor<WIDTHxf32>, tensor<WIDTHxf32>
}
