"""Seeded damage, for the tests of whatever reads what others wrote."""

ODD = [None, True, -1, 0, 2**63, 1e308, float("nan"), "", "x", "\0", [], [[]], {}, {"": None}]


def mangled_bytes(data, rng):
    at, span = rng.randrange(len(data)), rng.randint(1, 12)
    other = rng.randrange(len(data))
    middle = rng.choice([b"", rng.randbytes(rng.randint(1, 3)), data[other : other + span]])
    return data[:at] + middle + data[at + rng.choice([0, 1, span]) :]


def mangled_tree(tree, rng):
    """With one part, at any depth, left out or replaced by something of another type."""
    if not (isinstance(tree, dict | list) and tree) or rng.random() < 0.1:
        return rng.choice(ODD)
    copy = tree.copy()
    key = rng.choice(list(copy)) if isinstance(copy, dict) else rng.randrange(len(copy))
    if rng.random() < 0.05:
        del copy[key]
    else:
        copy[key] = mangled_tree(copy[key], rng)
    return copy
