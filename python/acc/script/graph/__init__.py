"""The ops that are recorded, and their way into the compiler's graph."""
