// The passes of passes/layout.

def ChannelsLast : AccPass<"channels-last", "Keep the channels innermost around convolutions">;
