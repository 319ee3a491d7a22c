"""The summary of what a recipe changed in a model."""

from pydantic import Field

from parefront.results.sparse_model import SparseModel

FAMILIES = ("quantization", "pruning", "steps", "caching")


class Changes(SparseModel):
    """The changes of one variant. It is empty for the original and for a variant that failed to build."""

    changed_modules: list[str] = Field(default_factory=list)
    parameter_share: float = 0  # The fraction of all parameters that `changed_modules` contain.
    precision: dict[str, str] = Field(default_factory=dict)  # The weight type of each quantized layer.
    left_in_float: list[str] = Field(default_factory=list)  # The unquantized layers of a quantized model.
    dropped: list[str] = Field(default_factory=list)  # The removed blocks.
    families: list[str] = Field(default_factory=list)  # The families of the applied methods.
    skipped: dict[str, str] = Field(default_factory=dict)  # The reason for each skipped layer.
