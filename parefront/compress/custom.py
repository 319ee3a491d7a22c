"""Applying a method. A user's own is isolated from the original, and its changes are found by comparison."""

from torch import Tensor, nn

from parefront.compress.draft import Draft
from parefront.compress.features import CustomCode
from parefront.compress.method import Method, TargetedMethod
from parefront.core.code_digest import digest_code
from parefront.core.private_api import get_tensor_version
from parefront.models.patches import get_patches, has_library_class
from parefront.models.tensors import hash_tensors

type ModuleCode = dict[str, list[object]]  # The class and patches of each module.


def apply_method(draft: Draft, method: Method) -> None:
    if type(method).__module__.startswith("parefront."):
        method.apply(draft)
    else:
        _apply_custom_method(draft, method)
    draft.skipped |= method.get_unsupported_parameters(draft)


class _Snapshot:
    """The state of a model before a method runs. Creating it gives each weight storage of its own."""

    def __init__(self, root: nn.Module) -> None:
        # The draft shares storage with the original, and the method may write in place.
        self._shared_data: dict[Tensor, Tensor] = {
            weight: weight.data for weight in root.parameters() if type(weight.data) is Tensor
        }
        for weight, data in self._shared_data.items():
            weight.data = data.clone()
        self._tensors = {
            name: self._shared_data[tensor] if isinstance(tensor, nn.Parameter) else tensor.clone()
            for name, tensor in _get_tensors(root).items()
        }
        self._versions = {weight: get_tensor_version(weight) for weight in self._shared_data}
        self._code = _get_code(root)

    def find_changed_tensors(self, root: nn.Module) -> dict[str, Tensor]:
        """Return the tensors that differ now. The other weights share storage with the original again."""
        changed_tensors = {}
        for name, tensor in _get_tensors(root).items():
            if name not in self._tensors or not _is_equal(tensor, self._tensors[name]):
                changed_tensors[name] = tensor
            elif tensor in self._shared_data and tensor.stride() == self._shared_data[tensor].stride():
                tensor.data = self._shared_data[tensor]
        return changed_tensors

    def find_written_modules(self, root: nn.Module) -> set[str]:
        return {
            name.rpartition(".")[0]
            for name, tensor in _get_tensors(root).items()
            if isinstance(tensor, nn.Parameter) and get_tensor_version(tensor) != self._versions.get(tensor)
        }

    def find_changed_code(self, root: nn.Module) -> ModuleCode:
        return {name: code for name, code in _get_code(root).items() if code != self._code.get(name)}


def _apply_custom_method(draft: Draft, method: Method) -> None:
    snapshot = _Snapshot(draft.root)
    method.apply(draft)
    root, is_loaded = draft.root, method.phase.is_after_loading
    changed_tensors = snapshot.find_changed_tensors(root)
    changed_code = snapshot.find_changed_code(root)
    written_names = snapshot.find_written_modules(root)
    if is_loaded and isinstance(method, TargetedMethod):
        # An exported graph leaves empty weights in torch, in which a write to `.data` does not show.
        written_names.update(draft.layers(method.chosen(draft)))
    draft.runtime.check_custom_changes(draft, written_names, set(changed_code), is_loaded)

    changed_names = {name.rpartition(".")[0] for name in changed_tensors} | changed_code.keys()
    changed_modules = {root.get_submodule(name) for name in changed_names}
    draft.edited.update(name for name, module in draft.modules.items() if name and module in changed_modules)
    code_digests = {name: list(map(digest_code, code)) for name, code in changed_code.items()}
    edit = [hash_tensors(changed_tensors), code_digests, digest_code(type(method))]
    draft.history.custom_edits.append(edit)
    draft.history.edits.append(edit)
    if changed_code:
        _record_custom_code(draft, method, changed_code)


def _record_custom_code(draft: Draft, method: Method, changed_code: ModuleCode) -> None:
    draft.add_feature(CustomCode())
    is_traced = not draft.runtime.keeps_torch_weights and not method.phase.is_after_loading
    is_in_graph = is_traced and all(map(draft.module_index.is_in_backbone, changed_code))
    if not method.is_replayed and not is_in_graph:
        draft.history.save_error = (
            f"{method.method} changed the code of {min(changed_code) or 'the model'}, which no weight file "
            "holds. Set is_replayed = True on its class, so that loading applies it again."
        )


def _get_tensors(root: nn.Module) -> dict[str, Tensor]:
    named_tensors = [*root.named_parameters(remove_duplicate=False), *root.named_buffers()]
    return {name: tensor for name, tensor in named_tensors if type(tensor.data) is Tensor}


def _get_code(root: nn.Module) -> ModuleCode:
    return {name: [_get_class(module), *get_patches(module)] for name, module in root.named_modules()}


def _get_class(module: nn.Module) -> object:
    return type(module).__name__ if has_library_class(module) else type(module)


def _is_equal(tensor: Tensor, reference: Tensor) -> bool:
    return tensor.dtype == reference.dtype and tensor.equal(reference)
