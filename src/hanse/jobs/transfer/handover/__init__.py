"""By these methods the source hands a model over, and the target fine-tunes it."""
