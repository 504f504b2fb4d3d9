"""What the `model` strategy reasons with: configs as numbers, and a Gaussian process on them."""
