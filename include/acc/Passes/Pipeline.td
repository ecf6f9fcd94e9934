// The passes of passes/pipeline.

def AssignStages : AccPass<"assign-stages", "Give each weight a stage, and mark what crosses between stages"> {
  let description = [{
    The forward pass is cut where little crosses, into stretches of about equal cost. A weight lives
    on the first stage that uses it, which lends it to any other. If weights have stages already,
    the ops follow them instead.
  }];
  let options = [
    Option<"stages", "stages", "int64_t", "1", "Stages of the pipeline">,
    Option<"elementFlops", "element-flops", "int64_t", "10", "What an elementwise op costs for each element">,
    Option<"choose", "choose", "bool", "true", "Else all stages hold the state that has no stage">,
    PartialOption];
}

def SplitStages : AccPass<"split-stages", "Make a module for each stage, with sends and receives"> {
  let description = [{
    Each op runs where its operands are. What needs no weight is computed again by every stage that
    wants it. In the loop over micro-batches, values pass between neighbours only, once forward and
    once back. A stage's backward pass then becomes an inner loop of one turn, so that later passes
    keep it apart from the forward pass.
  }];
  let options = [Option<"stages", "stages", "int64_t", "1", "Stages of the pipeline">];
}

def StaggerLoops : AccPass<"stagger-loops", "Let a stage's forward passes run ahead of its backward passes"> {
  let description = [{
    1F1B is software pipelining. The loop's body becomes two halves, of which the first runs
    `step.lead` turns ahead. Each is compiled once, and what passes between them has a frame for each
    turn that is under way.
  }];
}
