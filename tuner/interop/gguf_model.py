"""Finds the matrix products of a model in a GGUF file, as a workload for `qmatmul`."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.core.errors import InputError

TYPES = "Q4_0", "Q8_0", "Q4_K"
# The workload has TOKENS tokens in batches of each size: generating, serving a few, and prompts.
BATCHES = 1, 8, 128, 512
TOKENS = 512
# In a larger batch, only the last token goes through the output layer.
MAX_BATCH_WITH_LOGITS = 8
OUTPUT, EMBEDDING = "output.weight", "token_embd.weight"


@dataclass(frozen=True)
class Matrix:
    """`experts` such matrices lie in one tensor, and a token goes through `used` of them."""

    type: str
    n: int
    k: int
    size_bytes: int
    is_output: bool
    experts: int = 1
    used: int = 1

    def calls(self, batch: int) -> tuple[int, int]:
        """The rows of each product in a batch, and the number of products."""
        if self.is_output and batch > MAX_BATCH_WITH_LOGITS:
            return 1, 1
        products = min(self.experts, batch * self.used)
        return round(batch * self.used / products), products


@dataclass(frozen=True)
class ModelWorkload:
    """The calls by M, N, K and type. `left_out` has each other type's share of the weights."""

    calls: Counter[tuple[int, int, int, str]]
    left_out: dict[str, float]

    @property
    def csv(self) -> str:
        rows = (",".join(map(str, [*shape, calls])) for shape, calls in sorted(self.calls.items()))
        return "\n".join(["M,N,K,TYPE,calls", *rows, ""])


def workload_of(file: Path) -> ModelWorkload:
    matrices = list(matrices_in(readers_of(file)))
    calls, sizes = Counter[tuple[int, int, int, str]](), Counter[str]()
    for matrix in matrices:
        sizes[matrix.type] += matrix.size_bytes
        for batch in BATCHES if matrix.type in TYPES else ():
            rows, products = matrix.calls(batch)
            calls[rows, matrix.n, matrix.k, matrix.type] += products * TOKENS // batch
    if not calls:
        found = ", ".join(sizes) or "vectors"
        raise InputError(
            f"{file}: has no matrix in {', '.join(TYPES)}, but only {found}. "
            "Convert it with llama-quantize."
        )
    shares = {name: size / sizes.total() for name, size in sizes.most_common()}
    return ModelWorkload(calls, {k: share for k, share in shares.items() if k not in TYPES})


def readers_of(file: Path) -> list[Any]:
    """One for each file of the model, which may be split."""
    try:
        from gguf import GGUFReader
    except ImportError:
        raise InputError(
            '--gguf needs the gguf package. In a clone: pip install ".[gguf]"'
        ) from None
    files, readers = [file], []
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file.name):
        numbers = range(1, int(split[2]) + 1)
        files = [file.with_name(f"{split[1]}-{at:05}-of-{split[2]}.gguf") for at in numbers]
    for each in files:
        try:
            readers.append(GGUFReader(each))
        except OSError as error:
            raise InputError(f"{each}: cannot be read: {error.strerror}.") from None
        except (ValueError, LookupError) as error:
            raise InputError(f"{each}: is not a whole GGUF file ({error}).") from None
    return readers


def matrices_in(readers: list[Any]) -> Iterator[Matrix]:
    """Embeddings are looked up and not multiplied, unless they are the output layer too."""
    tensors = {tensor.name: tensor for reader in readers for tensor in reader.tensors}
    fields = readers[0].fields.items()
    used = next((int(v.contents()) for k, v in fields if k.endswith(".expert_used_count")), 0)
    output = OUTPUT if OUTPUT in tensors else EMBEDDING
    for name, tensor in tensors.items():
        k, n, stacked = (*map(int, tensor.shape), 1, 1)[:3]
        if n > 1 and (name == output or "embd" not in name):
            taken = min(used, stacked) if used and "_exps" in name else stacked
            about = tensor.tensor_type.name, n, k, int(tensor.n_bytes), name == output
            yield Matrix(*about, stacked, taken)
