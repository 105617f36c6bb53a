"""PyTorch models: the torch.compile back end, and tuning a model as a whole."""
