"""How much of their GPUs runs use, and the advice that follows from it."""
