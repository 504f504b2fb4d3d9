import torch


def softmax(x):
    return {"y": torch.from_numpy(x).double().softmax(dim=1)}
