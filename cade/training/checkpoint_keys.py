"""The mapping between the attribute paths in a `state_dict` and the keys in a checkpoint.

Each module class declares `stored_names`, {attribute name: stored name}, for the parameters,
buffers and stateful submodules that it adds to its base class. After renaming an attribute, edit
the key. The values are in users' files and must never change.
"""

from torch import Tensor, nn

# PyTorch names the members of these classes.
_TORCH_MODULES = (nn.Sequential, nn.ModuleList, nn.Linear, nn.LayerNorm, nn.BatchNorm1d)


def get_checkpoint_key(root: nn.Module, attribute_path: str) -> str:
    """Return the stored key for a dotted attribute path below `root`.

    Raises:
        AttributeError: An attribute in the path has no stored name.
    """
    attribute, _, remainder = attribute_path.partition(".")
    if isinstance(root, _TORCH_MODULES):
        stored_name = attribute
    else:
        tables = [vars(cls).get("stored_names", {}) for cls in type(root).__mro__]
        if not (matches := [table[attribute] for table in tables if attribute in table]):
            raise AttributeError(f"{type(root).__name__}.{attribute} has no stored name")
        stored_name = matches[0]
    if not remainder:
        return stored_name
    return f"{stored_name}.{get_checkpoint_key(root.get_submodule(attribute), remainder)}"


def export_state(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers of `module` by stored key."""
    return {get_checkpoint_key(module, path): value for path, value in module.state_dict().items()}


def import_state(module: nn.Module, state: dict[str, Tensor]) -> None:
    """Load tensors by stored key into `module`.

    Raises:
        KeyError: `state` has an unknown key.
        RuntimeError: A tensor is missing or has the wrong shape.
    """
    paths = {get_checkpoint_key(module, path): path for path in module.state_dict()}
    module.load_state_dict({paths[key]: value for key, value in state.items()})
