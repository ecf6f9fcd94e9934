// The passes of passes/layout.

def InvertScatters : AccPass<"invert-scatters", "Gather instead of scattering to known places">;

def ChannelsLast : AccPass<"channels-last", "Keep the channels innermost around convolutions"> {
  let options = [Option<"tensorCores", "tensor-cores", "bool", "false",
                        "Only 16-bit convolutions, with their filters, and with padded channels">];
}

def MergeMoments : AccPass<"merge-moments", "Find the mean and variance of columns in one pass">;

def NarrowActivations : AccPass<"narrow-activations",
    "Keep in 16 bits what skips past 16-bit convolutions, or is pooled between them">;
