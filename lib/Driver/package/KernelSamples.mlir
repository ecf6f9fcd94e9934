// Every kind of kernel, at sizes that fill no vector, warp or block. Each kernel is run by itself, on
// floats in [0.1, 1) and on integers below 7, and none of these then loses digits.

func.func @samples(%wide: tensor<1031xf32>, %keys: tensor<1031xi64>, %counters: tensor<1031xi32>,
                   %narrow: tensor<2053xbf16>, %half: tensor<2053xf16>,
                   %short: tensor<5x67xf32>, %long: tensor<3x4099xbf16>, %tall: tensor<131x37xf32>,
                   %both: tensor<130x41xf32>,
                   %updates: tensor<67x37xf32>, %places: tensor<67xi64>, %matrix: tensor<48x80xf8E4M3FN>,
                   %terms: tensor<3x29x7xf32>, %runs: tensor<3x211xi64>)
    -> (tensor<1031xf32>, tensor<2053xf16>, tensor<5x67xf32>, tensor<3x4099xbf16>, tensor<37xf32>,
        tensor<41xf32>, tensor<5x37xf32>, tensor<80x48xf8E4M3FN>, tensor<3x29x7xf32>,
        tensor<3x150xi64>) {
  // Maps: exact functions and random numbers; and the quick functions that go with 16 bits.
  %exp = math.exp %wide : tensor<1031xf32>
  %root = math.sqrt %wide : tensor<1031xf32>
  %ratio = arith.divf %exp, %root : tensor<1031xf32>
  %random = step.random %keys, %counters : (tensor<1031xi64>, tensor<1031xi32>) -> tensor<1031xf32>
  %exact = arith.addf %ratio, %random : tensor<1031xf32>
  %x = arith.extf %narrow : tensor<2053xbf16> to tensor<2053xf32>
  %y = arith.extf %half : tensor<2053xf16> to tensor<2053xf32>
  %tanh = math.tanh %x : tensor<2053xf32>
  %erf = math.erf %y : tensor<2053xf32>
  %quotient = arith.divf %tanh, %erf : tensor<2053xf32>
  %quick = arith.truncf %quotient : tensor<2053xf32> to tensor<2053xf16>

  // Rows for a warp, and for a block.
  %ofWarp = step.softmax %short dim 1 : tensor<5x67xf32>
  %logits = arith.extf %long : tensor<3x4099xbf16> to tensor<3x4099xf32>
  %weights = step.softmax %logits dim 1 : tensor<3x4099xf32>
  %ofBlock = arith.truncf %weights : tensor<3x4099xf32> to tensor<3x4099xbf16>

  // Chunks and then columns: by themselves, and behind a pass over rows.
  %sums = step.reduce sum %tall over [0] : tensor<131x37xf32> -> tensor<37xf32>
  %shares = step.softmax %both dim 1 : tensor<130x41xf32>
  %totals = step.reduce sum %shares over [0] : tensor<130x41xf32> -> tensor<41xf32>

  %zeros = arith.constant dense<0.0> : tensor<5x37xf32>
  %indices = step.broadcast %places dims [0] : tensor<67xi64> -> tensor<67x37xi64>
  %table = step.scatter %updates into %zeros[%indices] dims [-1, 1]
      : (tensor<5x37xf32>, tensor<67x37xf32>, tensor<67x37xi64>) -> tensor<5x37xf32>

  %turned = step.transpose %matrix [1, 0] : tensor<48x80xf8E4M3FN> -> tensor<80x48xf8E4M3FN>

  %running = step.cumulate sum %terms dim 1 reverse : tensor<3x29x7xf32>
  %merged = step.merge %runs runs 40 keep 50 : tensor<3x211xi64> -> tensor<3x150xi64>
  return %exact, %quick, %ofWarp, %ofBlock, %sums, %totals, %table, %turned, %running, %merged
      : tensor<1031xf32>, tensor<2053xf16>, tensor<5x67xf32>, tensor<3x4099xbf16>, tensor<37xf32>,
        tensor<41xf32>, tensor<5x37xf32>, tensor<80x48xf8E4M3FN>, tensor<3x29x7xf32>,
        tensor<3x150xi64>
}
