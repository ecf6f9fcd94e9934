"""An embedding's sparse gradient stays with the script. Only its rows go to and from the table."""

import torch
from torch.nn import functional as F

from acc.script.graph.values import real


def has_sparse_rows(x: torch.Tensor) -> bool:
    return x.is_sparse and x.sparse_dim() == 1 and x._nnz() > 0 and not x.requires_grad


def _padding(x: torch.Tensor) -> int:
    """To a power of two, so that few counts of rows need functions."""
    return (1 << (x._nnz() - 1).bit_length()) - x._nnz()


def _places(x: torch.Tensor) -> torch.Tensor:
    return F.pad(x._indices()[0], (0, _padding(x)))


def add_rows(table: torch.Tensor, x: torch.Tensor, factor: float) -> torch.Tensor:
    rows = x._values() * factor
    rows = torch.cat([rows, rows.new_zeros(_padding(x), *rows.shape[1:])])
    return table.index_add_(0, _places(x), rows)


def rows_under(table: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    found = table.index_select(0, _places(mask))
    rows = real(found)[: mask._nnz()].clone()
    return torch.sparse_coo_tensor(
        mask._indices(), rows, mask.shape, check_invariants=False, is_coalesced=mask.is_coalesced()
    )
