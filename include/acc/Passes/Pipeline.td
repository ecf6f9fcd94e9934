// The passes of passes/pipeline.

def AssignStages : AccPass<"assign-stages", "Give each weight a stage, and mark what crosses between stages"> {
  let description = [{
    The forward pass is cut where little crosses, into stretches of about equal cost. A weight lives
    on the first stage that uses it, which lends it to any other. If weights have stages already,
    the ops follow them instead.
  }];
  let options = [
    Option<"stages", "stages", "int64_t", "1", "Stages of the pipeline">,
    Option<"interleaved", "interleaved", "bool", "false", "Cut more stages, 2 to 4 for each of those">,
    Option<"elementFlops", "element-flops", "int64_t", "10", "What an elementwise op costs for each element">,
    Option<"choose", "choose", "bool", "true", "Else all stages hold the state that has no stage">,
    PartialOption];
}

def SplitStages : AccPass<"split-stages", "Make a module for each device of a pipeline, with sends and receives"> {
  let description = [{
    Each op runs where its operands are. What needs no weight is computed again by every stage that
    wants it. The loop over micro-batches is divided into tasks, such as a stage's forward pass, and
    gets a timetable that says when each runs for which micro-batch. A schedule is only a way to
    fill that table. Each task is a loop of one turn within the task before, so that later passes
    keep them apart.
  }];
  let options = [
    Option<"stages", "stages", "int64_t", "1", "Devices along the pipeline">,
    Option<"schedule", "schedule", "std::string", "\"1f1b\"", "1f1b, interleaved or zero-bubble">,
    Option<"elementFlops", "element-flops", "int64_t", "10", "What an elementwise op costs for each element">];
}

def InlineTasks : AccPass<"inline-tasks", "Lay a loop's tasks one after the other, each behind a `step.task`">;
