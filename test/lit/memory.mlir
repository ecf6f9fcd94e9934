// RUN: acc-compile %s --loss mse --devices 1 --target cpu --mixed-precision fp8 --emit accumulate \
// RUN:   | FileCheck %s --check-prefix=FP8
// RUN: acc-compile %s --loss mse --devices 1 --target cpu --offload optimizer --optimizer sgd --emit schedule \
// RUN:   | FileCheck %s --check-prefix=OFFLOAD --implicit-check-not=step.upload --implicit-check-not=step.download
// RUN: acc-compile %s --loss mse --devices 1 --target cpu --recompute blocks --emit fuse \
// RUN:   | FileCheck %s --check-prefix=RECOMPUTE --implicit-check-not=step.barrier
// RUN: acc-opt %s --mark-blocks --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=MARK
// RUN: acc-opt %s --mix-precision --quantize-products | FileCheck %s --check-prefix=QUANTIZE
// RUN: acc-opt %s --add-loss=loss=mse --mask-rows --mark-blocks --request-gradients --differentiate --add-optimizer --simplify \
// RUN:   --recompute-blocks -o %t
// RUN: FileCheck %s --check-prefix=AGAIN < %t
// RUN: acc-opt %t --drop-barriers | FileCheck %s --check-prefix=RECOMPUTE --implicit-check-not=step.barrier

// A plain chain goes in stretches of two layers, and its last is the head.
// MARK-COUNT-2: step.dot {{.*}}block = 0
// MARK: step.dot {{.*}}block = 1
// MARK: step.dot {{.*}}block = -2

// QUANTIZE: step.fp8_products = 4

// AGAIN: step.barrier
// AGAIN: math.sin

// Operands are rounded once each, and only gradients have the wider exponent.
// FP8: step.quantize {{.*}} to f8E4M3FN
// FP8: step.dequantize {{.*}}f8E4M3FN
// FP8: step.quantize {{.*}} to f8E5M2

// Each velocity comes once and leaves once.
// OFFLOAD-COUNT-4: momentum_buffer" : {{.*}}step.offloaded
// OFFLOAD-DAG: step.upload @"a:momentum_buffer"
// OFFLOAD-DAG: step.upload @"b:momentum_buffer"
// OFFLOAD-DAG: step.upload @"c:momentum_buffer"
// OFFLOAD-DAG: step.upload @"d:momentum_buffer"
// OFFLOAD-DAG: step.download @"a:momentum_buffer"
// OFFLOAD-DAG: step.download @"b:momentum_buffer"
// OFFLOAD-DAG: step.download @"c:momentum_buffer"
// OFFLOAD-DAG: step.download @"d:momentum_buffer"

// RECOMPUTE: step.recomputed_blocks = {{[12]}}

!rows = tensor<32x32xf32>
step.state parameter @a : !rows
step.state parameter @b : !rows
step.state parameter @c : !rows
step.state parameter @d : !rows

func.func @forward(%x: !rows {step.name = "x"}) -> (!rows {step.name = "y"}) {
  %a = step.read @a : !rows
  %0 = step.dot "bi,io->bo" %x, %a : (!rows, !rows) -> !rows
  %1 = math.sin %0 : !rows
  %b = step.read @b : !rows
  %2 = step.dot "bi,io->bo" %1, %b : (!rows, !rows) -> !rows
  %3 = math.sin %2 : !rows
  %c = step.read @c : !rows
  %4 = step.dot "bi,io->bo" %3, %c : (!rows, !rows) -> !rows
  %5 = math.sin %4 : !rows
  %d = step.read @d : !rows
  %6 = step.dot "bi,io->bo" %5, %d : (!rows, !rows) -> !rows
  return %6 : !rows
}
