// Two layers on two stages. The activation goes forward and its gradient back, once in each turn.
// RUN: acc-compile %s --loss mse --strategy pp --devices 2 --grad-accum 4 --target cpu \
// RUN:   --pipeline-schedule 1f1b --emit plan | FileCheck %s --implicit-check-not=step.send --implicit-check-not=step.recv --implicit-check-not=step.all_

// RUN: acc-opt %s --assign-stages=stages=2 | FileCheck %s --check-prefix=ASSIGN
// RUN: acc-opt %s --add-loss=loss=mse --mask-rows --assign-stages=stages=2 --request-gradients --differentiate --add-optimizer \
// RUN:   --simplify --accumulate=count=4 --seed-shardings --simplify --split-stages=stages=2 -o %t
// RUN: FileCheck %s --check-prefix=SPLIT < %t
// RUN: acc-opt %t --pass-pipeline='builtin.module(builtin.module(inline-tasks))' | FileCheck %s --check-prefix=TASKS

// ASSIGN: @first {{.*}}step.stage = 0
// ASSIGN: @second {{.*}}step.stage = 1
// ASSIGN: %[[ACTIVE:.*]] = math.tanh
// ASSIGN: step.to_stage %[[ACTIVE]]

// SPLIT: module @stage0
// SPLIT: step.send
// SPLIT: module @stage1
// SPLIT: step.recv

// The first stage goes forward, sends, receives and goes back. The last has one task between.
// TASKS: module @stage0
// TASKS-COUNT-4: step.task
// TASKS-NOT: step.task
// TASKS: module @stage1
// TASKS-COUNT-3: step.task
// TASKS-NOT: step.task

// The timetable has pairs of a task and a micro-batch: the second forward pass comes before the
// first receive. After the loop, the stages add up the gradient's norm, and share it, the clipping
// factor and the loss.
// CHECK-LABEL: module @stage0
// CHECK: step.loop 4 times{{.*}}step.frames = {{.*}}step.timetable = array<i64: 0, 0, 1, 0, 0, 1,
// CHECK: step.send({{.*}}) to 1 {{.*}} (tensor<2x16xf32>)
// CHECK: step.recv from 1 {{.*}} tensor<2x16xf32>)
// CHECK: step.recv from 1 {{.*}} tensor<f32>)
// CHECK-COUNT-2: step.send({{.*}}) to 1 {{.*}} (tensor<f32>)
// CHECK: step.recv from 1 {{.*}} tensor<f32>)

// CHECK-LABEL: module @stage1
// CHECK: step.loop 4 times{{.*}}step.timetable
// CHECK: step.recv from 0 {{.*}} tensor<2x16xf32>)
// CHECK: step.send({{.*}}) to 0 {{.*}} (tensor<2x16xf32>)
// CHECK: step.send({{.*}}) to 0 {{.*}} (tensor<f32>)
// CHECK-COUNT-2: step.recv from 0 {{.*}} tensor<f32>)
// CHECK: step.send({{.*}}) to 0 {{.*}} (tensor<f32>)

!rows = tensor<8x16xf32>
step.state parameter @first : tensor<16x16xf32>
step.state parameter @second : tensor<16x16xf32>

func.func @forward(%x: !rows {step.name = "x"}) -> (!rows {step.name = "y"}) {
  %first = step.read @first : tensor<16x16xf32>
  %0 = step.dot "bi,io->bo" %x, %first : (!rows, tensor<16x16xf32>) -> !rows
  %1 = math.tanh %0 : !rows
  %second = step.read @second : tensor<16x16xf32>
  %2 = step.dot "bi,io->bo" %1, %second : (!rows, tensor<16x16xf32>) -> !rows
  return %2 : !rows
}
