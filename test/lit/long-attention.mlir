// RUN: acc-opt %s --seed-shardings='strategy=fsdp devices=2 axis=cp takes-limits' \
// RUN:   --propagate-shardings=axis=cp --partition=axis=cp --stripe-queries | FileCheck %s --check-prefix=STRIPE
// RUN: acc-opt %s --tile-attention=score-bytes=65536 | FileCheck %s --check-prefix=TILE

// One head cannot go round, so each device takes every second query, and all keys.
// STRIPE: step.all_gather {{.*}} along "cp"
// STRIPE: step.all_to_all
// STRIPE: step.attention {{.*}} within({{.*}}) {{.*}} (tensor<1x256x1x8xf32>, tensor<1x512x1x8xf32>
// STRIPE: step.all_to_all

// The tiles on the diagonal are causal, those below it are not, and those above are left out.
// TILE: step.loop 4 times
// TILE: step.attention_gradient causal {{.*}} (tensor<1x128x1x8xf32>, tensor<1x128x1x8xf32>
// TILE: step.loop 6 times
// TILE: step.attention_gradient %

!x = tensor<1x512x1x8xf32>
!statistics = tensor<1x1x512xf32>
func.func @train(%q: !x {step.name = "q"}, %k: !x {step.name = "k"}) -> (!x {step.name = "dq"}) {
  %y, %statistics = step.attention causal %q, %k, %k {scale = 1.0 : f32} : (!x, !x, !x) -> (!x, !statistics)
  %dq, %dk, %dv = step.attention_gradient causal %q, %k, %k gave %y, %statistics with %q {scale = 1.0 : f32}
      : (!x, !x, !x, !x, !statistics, !x) -> (!x, !x, !x)
  return %dq : !x
}
