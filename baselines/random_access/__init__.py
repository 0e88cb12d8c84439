"""Access class barring policies for ``mtc/RandomAccess-v0``, their figures, and the validation of the model."""
