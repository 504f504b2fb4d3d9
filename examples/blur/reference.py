from numpy.lib.stride_tricks import sliding_window_view


def blur(image):
    return {"out": sliding_window_view(image, (3, 3)).mean(axis=(2, 3))}
