"""What the panels show of tensors: their values, and their statistics over steps."""
