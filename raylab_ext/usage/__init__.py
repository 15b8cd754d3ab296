"""What work uses of its machines: time by line, memory and GPUs, and the advice that follows."""
