// The passes of passes/sizes.

def BoundSizes : AccPass<"bound-sizes", "Make a function serve all sizes within bounds"> {
  let description = [{
    The function is imported for one example, with a variable marked on each size, offset and
    constant that may differ. Those become scalars, and each such dimension grows to its bound.
    Padding may hold anything: it is masked before whatever combines entries along it, in an op or
    in its gradient. Later passes see an ordinary function of static shapes.
  }];
  let options = [
    Option<"hasMicroBatches", "has-micro-batches", "bool", "false",
           "Refuse statistics that depend on how the rows fall into micro-batches">];
}
